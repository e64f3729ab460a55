"""`scontrol`: show a job, a node or a partition, and change what can be changed."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Final, TypeVar

from treadle.model.errors import InputError, NotFound
from treadle.model.hostlists import expand, fold
from treadle.model.text import printable
from treadle.protocol.api import TasksQuery, WindowsQuery
from treadle.slurm import changes, descriptions, getopt
from treadle.slurm.cluster import CLUSTER_NAME, CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.columns import natural_key
from treadle.slurm.errors import UsageError
from treadle.slurm.filters import selection
from treadle.slurm.getopt import VERSION, Option
from treadle.slurm.ids import parse_ids
from treadle.slurm.jobs import MIN_JOB_AGE_S, as_jobs
from treadle.slurm.nodes import nodes_of
from treadle.slurm.partitions import Partitions
from treadle.slurm.times import moment_text

T = TypeVar("T")
USAGE: Final = """scontrol [OPTION]... COMMAND
  show job|node|partition|reservation [NAME], show config, show hostnames|hostlist [LIST]
  hold|release|requeue|requeuehold IDS
  update JobId=ID [TimeLimit=[+|-]TIME] [Partition=NAME] [Priority=N] [Nice=N] [ArrayTaskThrottle=N]
    [MinMemoryNode=SIZE]
  update NodeName=NODES State=DRAIN|RESUME [Reason=TEXT], update PartitionName=NAME State=UP|DOWN
  ping"""
OPTIONS: Final = (
    Option("oneliner", "o", help="One line for each record."),
    CLUSTERS_OPTION,
    # These change nothing here.
    *(Option("all", "a"), Option("details", "d"), Option("hide"), Option("local")),
    *(Option("quiet", "Q"), Option("verbose", "v")),
)
Records = Iterable[Iterable[str]]


def main(arguments: list[str]) -> int:
    parsed = getopt.read(USAGE, arguments, OPTIONS)
    given = getopt.given_in(parsed)
    check_clusters(given)
    if not parsed.words:
        raise UsageError("name a command, as in `scontrol show job`; there is no interactive mode")
    word, *rest = parsed.words
    commands: dict[str, Callable[[], int]] = {
        "show": lambda: _show(rest, "oneliner" in given),
        "update": lambda: changes.update(rest),
        "hold": lambda: changes.hold(rest, True),
        "uhold": lambda: changes.hold(rest, True),
        "release": lambda: changes.hold(rest, False),
        "requeue": lambda: changes.requeue(rest, hold=False),
        "requeuehold": lambda: changes.requeue(rest, hold=True),
        "ping": _ping,
        "version": lambda: _say(VERSION),
    }
    return _chosen(word, commands, "command")()


def _chosen(word: str, choices: Mapping[str, T], what: str) -> T:
    """As in Slurm, three letters are enough."""
    for name, choice in choices.items():
        if len(word) >= 3 and name.startswith(word.lower()):
            return choice
    raise UsageError(f"the {what} {word[:80]!r} is not supported; there are {', '.join(choices)}")


def _say(text: str) -> int:
    print(printable(text))
    return 0


def _ping() -> int:
    open_api().whoami()
    return _say(f"Slurmctld(primary) at {CLUSTER_NAME} is UP")


def _show(words: list[str], on_one_line: bool) -> int:
    entity, _, first = (words[0] if words else "").partition("=")
    if len(names := [*filter(None, [first]), *words[1:]]) > 1:
        raise UsageError("too many arguments for keyword:show")
    name = names[0] if names else None
    shown: dict[str, Callable[[], int]] = {
        "jobs": lambda: _print(_jobs(name), on_one_line, "jobs"),
        "jobid": lambda: _print(_jobs(name), on_one_line, "jobs"),
        "nodes": lambda: _print(_nodes(name), on_one_line, "nodes"),
        "nodename": lambda: _print(_nodes(name), on_one_line, "nodes"),
        "partitions": lambda: _print(_partitions(name), on_one_line, "partitions"),
        "partitionname": lambda: _print(_partitions(name), on_one_line, "partitions"),
        "reservations": lambda: _print(_reservations(name), on_one_line, "reservations"),
        "config": _config,
        "hostnames": lambda: max(map(_say, _hosts(name))),
        "hostlist": lambda: _say(fold(_hosts(name))),
        "hostlistsorted": lambda: _say(fold(sorted(_hosts(name), key=natural_key))),
    }
    try:
        return _chosen(entity, shown, "entity")()
    except NotFound as error:  # Slurm says these with no prefix, and tools know them so.
        print(printable(str(error)), file=sys.stderr)
        return 1


def _print(records: Records, on_one_line: bool, what: str) -> int:
    texts = [(" " if on_one_line else "\n   ").join(map(printable, lines)) for lines in records]
    for text in texts:
        print(text, end="\n" if on_one_line else "\n\n")
    return 0 if texts else _say(f"No {what} in the system")


def _jobs(name: str | None) -> Records:
    api, ids = open_api(), parse_ids(name or "")
    found = api.tasks(
        TasksQuery(selection(ids), since_s=0 if ids else time.time() - MIN_JOB_AGE_S, estimates=bool(ids))
    )
    if name is not None and not (ids and found.jobs):
        raise NotFound("slurm_load_jobs error: Invalid job id specified")
    return map(descriptions.job_lines, as_jobs(found.jobs, Partitions(api)))


def _nodes(name: str | None) -> Records:
    partitions = Partitions(api := open_api())
    nodes = {node.name: node for node in nodes_of(api, partitions)}
    return (descriptions.node_lines(node, partitions) for node in _named(nodes, expand(name or ""), "Node"))


def _partitions(name: str | None) -> Records:
    partitions = Partitions(api := open_api())
    nodes, paths = nodes_of(api, partitions), {partitions.name_of(path): path for path in partitions.leaves}
    chosen = _named(paths, [name] if name else [], "Partition")
    return (descriptions.partition_lines(path, partitions, nodes) for path in chosen)


def _reservations(name: str | None) -> Records:
    windows = open_api().windows(WindowsQuery()).windows
    return map(descriptions.reservation_lines, _named(windows, [name] if name else [], "Reservation"))


def _named(known: Mapping[str, T], names: list[str], what: str) -> list[T]:
    for name in names:
        if name not in known:
            raise NotFound(f"{what} {name} not found")
    return [known[name] for name in names or known]


def _config() -> int:
    print(f"Configuration data as of {moment_text(time.time(), '')}")
    return max(_say(f"{key:23} = {value}") for key, value in descriptions.CONFIG.items())


def _hosts(text: str | None) -> list[str]:
    if text and text.startswith("/"):
        from treadle.slurm.values import hosts_in_file

        return hosts_in_file(text)
    if not (names := expand(text or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST") or "")):
        raise InputError("host list is empty")
    return names
