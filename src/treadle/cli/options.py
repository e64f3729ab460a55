"""Options and value types that commands share."""

import math
import time
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from treadle.client.console import note
from treadle.config.state_dir import StateDir
from treadle.model.errors import Forbidden, InputError
from treadle.model.units import MAX_DURATION_S, parse_duration_s, parse_memory_mib

if TYPE_CHECKING:
    from treadle.client.api import Api

T = TypeVar("T")
Command = Callable[..., None]
FILE = click.Path(path_type=Path)


class Parsed(click.ParamType[T]):
    def __init__(self, name: str, parse: Callable[[str], T]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> T:
        try:
            return self._parse(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def _amount(text: str) -> tuple[str, int]:
    name, value = _pair(text)
    if not (value.isascii() and value.isdigit() and len(value) < 13):
        raise InputError(f"the amount of {name} must be a whole number, not {value!r}")
    return name, int(value)


def _time_limit(text: str) -> float:
    seconds = parse_duration_s(text)
    if seconds and text.strip().replace(".", "").isdigit():
        note(f"the time limit is read as {text.strip()} seconds; for minutes, as in Slurm, write {text.strip()}m")
    return seconds


def _timestamp(text: str) -> float:
    """A local date and time, or how long ago."""
    try:
        at_s = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        try:
            # A bare number could be a year, a time since 1970 or seconds ago.
            at_s = time.time() - parse_duration_s("" if text.strip().isdigit() else text)
        except InputError:
            raise InputError(f"{text!r} is not a time; write it like 2026-03-01, 2026-03-01T09:00 or 12h") from None
    return min(max(0.0, at_s), MAX_DURATION_S)


MEMORY = Parsed("size", parse_memory_mib)
DURATION = Parsed("time", parse_duration_s)
TIME_LIMIT = Parsed("time", _time_limit)
TIMESTAMP = Parsed("when", _timestamp)
PAIR = Parsed("key=value", _pair)
AMOUNT = Parsed("name=n", _amount)


def chosen_cluster(own: str | None) -> str | None:
    """`--cluster` may stand before the command or after it."""
    return own or click.get_current_context().find_root().params.get("cluster")


def own_directory(cluster: str | None) -> StateDir:
    """For the commands that work on a daemon's files, and not through its API."""
    from treadle.client.locate import named_cluster

    name = named_cluster(chosen_cluster(cluster))
    if name is not None and "://" in name:
        raise InputError(f"this needs the cluster's state directory, on its own machine, not the URL {name}")
    return state_directory(Path(name).expanduser()) if name else StateDir.personal()


def state_directory(path: Path) -> StateDir:
    try:
        if path.exists() and not path.is_dir():
            what = "an agent's socket" if path.is_socket() else "a file"
            raise InputError(f"this needs the cluster's state directory, on its own machine, and {path} is {what}")
        (path / "lock").exists()  # Fails in a folder that may not be entered.
    except PermissionError:
        raise Forbidden(f"{path} is another user's") from None
    return StateDir(path)


pty_option = click.option("--pty", is_flag=True, help="Give it a terminal, joined to this one.")
cluster_option = click.option("--cluster", metavar="DIR|URL", help="The cluster; else TREADLE_CLUSTER, else your own.")


def all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator. The help lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def with_api(create: bool = False) -> Callable[[Command], Command]:
    """Gives the command `--cluster`, and that cluster's `Api` as its first argument."""

    def decorate(command: Command) -> Command:
        @cluster_option
        @wraps(command)
        def connected(cluster: str | None, **arguments: Any) -> None:
            from treadle.library.discovery import open_api

            command(open_api(chosen_cluster(cluster), create), **arguments)

        return connected

    return decorate


def wait_through_outages(api: "Api") -> None:
    """For a command that waits for a job, which goes on while its manager is away."""
    api.connection.patience_s = math.inf
    api.connection.on_outage = lambda problem: note(f"{problem}; still waiting")
