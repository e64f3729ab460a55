"""Hadoop's access lists: users, one space, then groups, each with commas between names."""

import re
from collections.abc import Callable

from treadle.model.principal import Acl

_SYNTAX = "users come first, then one space, then groups, as in 'alice,bob staff'"


def parse_acl(text: str, warn: Callable[[str], None]) -> Acl:
    """Exactly Hadoop's reading, so ` staff` is a group. Where that is unlikely to be what was meant, `warn` says so."""
    text = re.sub(r"[^\S\t\r\n]", " ", text)  # non-breaking spaces, pasted from a web page
    before, _, after = text.partition(" ")
    if "*" in (before.strip(), after.strip()):
        if text.strip() != "*":
            warn(f"{text!r} admits everyone, because of the *")
        return Acl(everyone=True)
    acl = Acl(users=_names(before), groups=_names(after))
    space_after_comma = before.endswith(",") and acl.groups
    indented = acl.groups and not acl.users and not re.match(r" \S", text)
    odd_name = any(name == "*" or len(name.split()) > 1 for name in acl.users + acl.groups)
    if space_after_comma or indented or odd_name or any(user.startswith("@") for user in acl.users):
        warn(f"{text!r} means the users {list(acl.users)} and the groups {list(acl.groups)}: {_SYNTAX}")
    return acl


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,\n]", text)))))
