"""What of a site's own Hadoop files its clients need. Every user is given it, so nothing secret may be in it."""

import re
import stat
from pathlib import Path
from typing import Final

from treadle.config.site_files import YARN_SITE, Property, SiteFiles

_FOR_CLIENTS: Final = re.compile(r"yarn\.(application\.|app\.mapreduce\.|resource-types$|resource-types\..+\.units$).*")
_SECRET_NAME: Final = re.compile(r"passw|pwd|secret|key|token|credential|private|\bsas\b|\bauth$", re.IGNORECASE)
_NAMES_NO_SECRET: Final = re.compile(r"\b(class|impl|provider(\.path|\.uri|\.type)?|enabled?)$")
_SECRET_VALUE: Final = re.compile(r"://[^/\s@]*:[^/\s@]*@|(passw|pwd|secret|token|key|sig)[\w.-]{0,40}=", re.IGNORECASE)


def is_for_clients(name: str, found: Property) -> bool:
    if found.role in (YARN_SITE, "resource-types.xml", "node-resources.xml") or name.startswith("yarn."):
        return bool(_FOR_CLIENTS.fullmatch(name))
    return name != "mapreduce.framework.name"


def is_public(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IROTH)


def why_withheld(name: str, found: Property) -> str | None:
    if not is_public(found.place.path):
        return "not everyone may read its file"
    if (_SECRET_NAME.search(name) and not _NAMES_NO_SECRET.search(name)) or _SECRET_VALUE.search(found.value):
        return "it may be a secret"
    return None


def client_sites(path: Path | None) -> dict[str, dict[str, str]]:
    """By file. `${user.name}` and `${env.NAME}` stay, for each client to fill in."""
    if path is None:
        return {}
    site = SiteFiles(path)
    public = {name: found.value for name, found in site.properties.items() if not why_withheld(name, found)}
    sites: dict[str, dict[str, str]] = {}
    for name, found in site.properties.items():
        if name in public and is_for_clients(name, found):
            sites.setdefault(found.role, {})[name] = site.expanded(name, public.get)
    return sites
