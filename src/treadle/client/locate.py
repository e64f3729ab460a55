"""Finding the cluster that a command is for."""

import http.client
import os
from pathlib import Path
from urllib.parse import urlsplit

from treadle.client.connection import ANSWER_TIMEOUT_S, Connection, UnixConnection
from treadle.client.personal import ensure_running
from treadle.config.state_dir import StateDir
from treadle.model.errors import Forbidden, InputError, Unreachable


def named_cluster(cluster: str | None) -> str | None:
    return cluster or os.environ.get("TREADLE_CLUSTER") or None


def connect(cluster: str | None, *, create: bool = False) -> Connection:
    """`cluster` is a state directory or a URL. With none, the user's own is started; `create` makes it if need be."""
    name = named_cluster(cluster)
    if name is None:
        return _to_personal(create)
    return _to_url(name) if "://" in name else to_directory(StateDir(Path(name).expanduser()))


def to_directory(directory: StateDir) -> Connection:
    advice = f"; start it with `treadle up --dir {directory.path}`"
    return Connection(str(directory.path), lambda: _dial(directory), advice)


def _dial(directory: StateDir) -> tuple[http.client.HTTPConnection, str]:
    try:
        return UnixConnection(directory.api_socket), directory.token.read_text().strip()
    except PermissionError:
        raise Forbidden(f"{directory.path} is another user's") from None
    except NotADirectoryError:
        raise InputError(f"{directory.path} is not a cluster's state directory") from None


def _to_personal(create: bool) -> Connection:
    directory = StateDir.personal()
    if not create and not directory.store.exists():
        raise Unreachable("you have no cluster yet; `treadle run -- CMD` starts one, and --cluster names another")
    started = False

    def dial() -> tuple[http.client.HTTPConnection, str]:
        # Only at first: a command that is waiting must not undo a `treadle down`.
        nonlocal started
        if not started:
            ensure_running(directory)
            started = True
        return _dial(directory)

    return Connection(str(directory.path), dial, "; any other command, such as `treadle jobs`, starts it again")


def _to_url(url: str) -> Connection:
    token = os.environ.get("TREADLE_TOKEN", "").strip()
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise InputError(f"{url} is not a URL: {error}") from None
    if parts.scheme != "http" or not host:
        raise InputError(f"{url} is not a cluster's URL, such as http://127.0.0.1:8700")
    if not token:
        raise InputError("a cluster named by URL needs its token in TREADLE_TOKEN")
    return Connection(url, lambda: (http.client.HTTPConnection(host, port, timeout=ANSWER_TIMEOUT_S), token))
