"""The numbers of users and groups, as this machine knows them. The manager has only names."""

import grp
import pwd
from collections.abc import Iterable
from functools import cache


def user_names(typed: Iterable[str]) -> tuple[str, ...]:
    """From names or numbers."""
    return tuple(_name_of_uid(int(word)) if word.isascii() and word.isdigit() else word for word in typed)


def _name_of_uid(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


@cache
def uid_of(user: str) -> str:
    """The name, for a user whom this machine does not know."""
    try:
        return str(pwd.getpwnam(user).pw_uid)
    except (KeyError, ValueError):
        return user


@cache
def gid_of(group: str | None) -> str:
    try:
        return str(grp.getgrnam(group or "").gr_gid)
    except (KeyError, ValueError):
        return group or ""
