"""Where notices go. Only these settings say so: no job names a URL or an address."""

import ipaddress
import re
from pathlib import Path
from typing import Final, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from treadle.model.errors import InputError

_HOST: Final = r"[A-Za-z0-9][A-Za-z0-9.-]*"
_ACCOUNT: Final = re.compile(r"\w[\w-]*(\.[\w-]+)*", re.ASCII)
"""With none of the signs by which mail servers pass a message on, such as `@`, `%` and `!`."""
_PORTS: Final = {"none": 25, "starttls": 587, "implicit": 465}


class MailSettings(Struct, frozen=True):
    sender: str
    server: str = "localhost"
    port: int | None = None
    tls: Literal["starttls", "implicit", "none"] | None = None
    """Unset, it is `none` for a server on this machine and `starttls` for any other."""
    user: str | None = None
    password_file: Path | None = None
    domain: str | None = None
    """A user's address is their name at this domain, unless `addresses` has one."""
    addresses: dict[str, str] = {}

    @property
    def security(self) -> str:
        return self.tls or ("none" if is_loopback(self.server) else "starttls")

    @property
    def port_in_use(self) -> int:
        return self.port or _PORTS[self.security]

    def address_of(self, user: str) -> str | None:
        usual = f"{user}@{self.domain}" if self.domain and _ACCOUNT.fullmatch(user) else None
        return self.addresses.get(user, usual)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_mail(mail: MailSettings) -> None:
    for address in (mail.sender, *mail.addresses.values()):
        if not re.fullmatch(rf"[\w'+-]+(\.[\w'+-]+)*@{_HOST}", address, re.ASCII):
            raise InputError(f"{address[:200]!r} is not a plain address, such as ann@example.org")
    if mail.domain is None and not mail.addresses:
        raise InputError("give the users' domain, or their addresses")
    if mail.domain is not None and not re.fullmatch(_HOST, mail.domain):
        raise InputError(f"{mail.domain[:200]!r} is not a domain, such as example.org")
    if not re.fullmatch(rf"{_HOST}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", mail.server):
        raise InputError("server is a host's name or address alone; its port is a setting of its own")
    if (mail.user is None) != (mail.password_file is None):
        raise InputError("give both user and password_file, or neither")
    if mail.user and mail.security == "none" and not is_loopback(mail.server):
        raise InputError("a password is sent to another machine only over TLS")


def check_webhook(url: str) -> None:
    """Whoever has the URL can post, so no error quotes it."""
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable() or " " in url:
        raise InputError("this must be a URL that starts with https:// or http://, with no space in it")
