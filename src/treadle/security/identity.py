"""Unix users, and the owner of a daemon."""

import grp
import hashlib
import os
import pwd
import secrets
from pathlib import Path

from msgspec.structs import replace

from treadle.config.state_dir import write_private
from treadle.model.principal import Principal


def unix_user(uid: int) -> Principal:
    """One with no passwd entry is known by their uid."""
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return Principal(str(uid))
    return Principal(entry.pw_name, groups_of(entry.pw_name))


def groups_of(user: str) -> tuple[str, ...]:
    """On this machine, the primary one first."""
    try:
        primary = pwd.getpwnam(user).pw_gid
    except KeyError:
        return ()
    return tuple(map(_group_name, dict.fromkeys([primary, *os.getgrouplist(user, primary)])))


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def owner() -> Principal:
    """The user who runs this daemon, and so administers it."""
    return replace(unix_user(os.geteuid()), is_admin=True, proof="owner")


def owner_token(path: Path) -> str:
    if not path.exists() or not path.read_bytes().strip():
        write_private(path, secrets.token_urlsafe(32).encode() + b"\n")
    return path.read_text(errors="replace").strip()


def digest_of(secret: str) -> str:
    """Tokens are long and random, so a plain hash keeps them safe, and looking one up by it leaks nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
