"""Who is calling. A claimed name is never believed."""

import grp
import hmac
import os
import pwd
import secrets
from pathlib import Path

from treadle.config.state_dir import write_private
from treadle.model.principal import Principal


def owner() -> Principal:
    """The user who runs this daemon, and so administers it. One with no passwd entry is known by their uid."""
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        return Principal(str(os.geteuid()), is_admin=True)
    gids = dict.fromkeys([entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)])
    return Principal(entry.pw_name, tuple(map(_group_name, gids)), is_admin=True)


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


class Authenticator:
    def __init__(self, token_file: Path) -> None:
        if not token_file.exists() or not token_file.read_bytes().strip():
            write_private(token_file, secrets.token_urlsafe(32).encode() + b"\n")
        self._token = token_file.read_bytes().strip()
        self._owner = owner()

    def identify(self, token: str) -> Principal | None:
        return self._owner if hmac.compare_digest(token.encode(errors="replace"), self._token) else None
