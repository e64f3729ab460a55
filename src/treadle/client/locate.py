"""Finding the cluster that a command is for: the one named, else that of `treadle login`, else the site's."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from treadle.client.autostart import ensure_running
from treadle.client.connection import Connection, Dialled
from treadle.client.daemon_process import is_background
from treadle.client.failover import CONNECT_TIMEOUT_S, ManagerDialer, Search, ask_agent
from treadle.client.transport import open_tcp, open_unix
from treadle.config.source import read_source
from treadle.config.state_dir import StateDir, config_home
from treadle.model.errors import Forbidden, InputError, TreadleError, Unreachable
from treadle.protocol.files import Access, Address
from treadle.protocol.unix import peer_of

SITE_FILE: Final = "/etc/treadle/site.toml"
FAILOVER_PATIENCE_S: Final = 15.0


def login_file() -> Path:
    return config_home() / "login.json"


def named_cluster(cluster: str | None) -> str | None:
    return cluster or os.environ.get("TREADLE_CLUSTER") or None


def connect(cluster: str | None, *, create: bool = False, search: Search | None = None) -> Connection:
    """With no cluster anywhere, the user's own is started; `create` makes it if need be."""
    connection = _connect(cluster, create, search)
    connection.chosen = cluster and (cluster if "://" in cluster else str(Path(cluster).expanduser().absolute()))
    return connection


def _connect(cluster: str | None, create: bool, search: Search | None) -> Connection:
    name = named_cluster(cluster) or (str(login_file()) if login_file().exists() else _site_cluster())
    if name is None:
        return _to_personal(create)
    if "://" in name:
        return _to_url(name)
    path = Path(name).expanduser()
    directory = StateDir(path)
    try:
        if path.is_socket() or path.suffix == ".sock":
            return _to_leader(name, ManagerDialer(partial(ask_agent, path)))
        if access_file := next((file for file in (path, directory.access) if file.is_file()), None):
            advice = "; if that cluster is gone, `treadle logout` forgets it" if access_file == login_file() else ""
            return _to_leader(name, ManagerDialer(partial(_read_access, access_file), search), advice)
    except PermissionError:
        raise Forbidden(f"{path} is another user's") from None
    return to_directory(directory)


def with_access(access: Access) -> Connection:
    return _to_leader(", ".join(map(str, access.managers)), ManagerDialer(lambda: access))


def to_directory(directory: StateDir) -> Connection:
    """To the daemon that runs there, whether or not it leads."""
    command = "manager" if directory.join_file.exists() else "up"
    advice = f"; start it with `treadle {command} --dir {directory.path}` and the options that it had"
    if not directory.path.exists():
        advice = ": there is no such folder, so check its name"
    return Connection(str(directory.path), partial(_dial, directory), advice)


def _read_access(file: Path) -> Access:
    from treadle.config.json_file import read_json  # Late, since a command for one's own cluster needs no `json`.

    return read_json(file, Access)


def _site_cluster() -> str | None:
    path = Path(os.environ.get("TREADLE_SITE") or SITE_FILE)
    if not path.exists():
        return None
    from treadle.config.toml_tree import parse_toml

    document = parse_toml(path, read_source(path))
    for key, node in document.table().items():
        if key != "cluster":
            raise node.unknown(key, ["cluster"])
    if "cluster" not in document.table():
        raise InputError(f'{path} must name the cluster, as in cluster = "/run/treadle/agent.sock"')
    name = document.table()["cluster"].text()
    return name if "://" in name else str(path.parent / name)


def _to_leader(name: str, dialer: ManagerDialer, advice: str = "") -> Connection:
    connection = Connection(name, dialer.dial, advice)
    connection.patience_s, connection.is_deposed = FAILOVER_PATIENCE_S, dialer.is_deposed
    return connection


def _dial(directory: StateDir) -> Dialled:
    try:
        token = directory.token.read_text().strip()
        return open_unix(directory.api_socket), token
    except PermissionError:
        raise Forbidden(f"{directory.path} is another user's") from None
    except NotADirectoryError:
        raise InputError(f"{directory.path} is not a cluster's state directory") from None


def _to_personal(create: bool) -> Connection:
    directory = StateDir.personal()
    if not create and not directory.store.exists():
        raise Unreachable("you have no cluster yet; `treadle run -- CMD` starts one, and --cluster names another")
    is_first, was_background = True, False

    def dial() -> Dialled:
        # A command that is waiting must not undo a `treadle down`, nor stand in for a `treadle up` and its options.
        nonlocal is_first, was_background
        if is_first:
            ensure_running(directory, for_a_job=create)
        elif was_background and directory.was_left_by_a_crash():
            was_background = False
            with suppress(TreadleError):  # Then it waits, as for any manager that is down.
                ensure_running(directory)
        is_first = False
        connection, token = _dial(directory)
        was_background = is_background(peer_of(connection).pid)
        return connection, token

    return Connection(str(directory.path), dial, "; any other command, such as `treadle jobs`, starts it again")


def _to_url(url: str) -> Connection:
    token, authority_file = os.environ.get("TREADLE_TOKEN", "").strip(), os.environ.get("TREADLE_AUTHORITY")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise InputError(f"{url} is not a URL: {error}") from None
    if parts.scheme not in ("http", "https") or not host:
        raise InputError(f"{url} is not a cluster's URL, such as https://manager:8701")
    if not (token.isascii() and token.isprintable()):
        raise InputError("TREADLE_TOKEN does not hold a token")
    if parts.scheme == "http":
        if host not in ("127.0.0.1", "localhost", "::1"):
            raise InputError(f"{url} would send your token unencrypted; use the manager's https address")
        if not token:
            raise InputError("a cluster named by an http URL needs its token in TREADLE_TOKEN")
        return Connection(url, lambda: (open_tcp(host, port or 80, CONNECT_TIMEOUT_S), token))
    if token and authority_file:
        authority = read_source(Path(authority_file)).decode(errors="replace")
    elif login_file().exists():
        login = _read_access(login_file())
        token, authority = token or login.token, login.authority
    else:
        raise InputError(f"{url} needs `treadle login`, or TREADLE_TOKEN and the file TREADLE_AUTHORITY")
    return with_access(Access(managers=[Address(host, port or 443)], authority=authority, token=token))
