"""`sinfo`: partitions and their nodes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from treadle.client.api import Api
from treadle.model.hostlists import expand, fold
from treadle.model.reports import LeafReport
from treadle.slurm import getopt
from treadle.slurm.cluster import CLUSTER_NAME, CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.columns import Column, Field, Fields, print_columns, text_of
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import RELEASE, Option, listed_in
from treadle.slurm.nodes import Node, availability, nodes_of
from treadle.slurm.partitions import Partitions
from treadle.slurm.repeating import repeat
from treadle.slurm.times import short_duration

OPTIONS: Final = (
    Option("partition", "p", "NAMES", "Only these partitions."),
    Option("nodes", "n", "NODES", "Only these nodes."),
    Option("states", "t", "STATES", "Only nodes in these states, such as idle,mixed."),
    Option("dead", "d", help="Only nodes that do not answer."),
    Option("responding", "r", help="Only nodes that do."),
    Option("list-reasons", "R", help="Why nodes are out of service."),
    Option("Node", "N", help="A line for each node."),
    Option("summarize", "s", help="A line for each partition."),
    Option("exact", "e", help="Put only nodes of the same size on one line."),
    Option("format", "o", "FORMAT", "Such as '%P %D %G'."),
    Option("Format", "O", "FIELDS", "Such as NodeList,Gres:30,GresUsed."),
    Option("long", "l", help="More columns."),
    Option("sort", "S", "LETTERS", "Such as P,-t."),
    Option("noheader", "h", help="Print no headings."),
    Option("iterate", "i", "SECONDS", "Print it again and again."),
    CLUSTERS_OPTION,
    # These change nothing here.
    *(Option("all", "a"), Option("hide"), Option("local"), Option("noconvert"), Option("verbose", "v")),
)
VARIABLES: Final = {name: f"SINFO_{name.upper()}" for name in ("format", "partition", "sort")}
FORMATS: Final = {
    "summarize": ("%{P}P %.5a %.10l %.16F %N",) * 2,
    "Node": ("%{N}N %.6D %.{P}P %6t", "%{N}N %.6D %.{P}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "": ("%{P}P %.5a %.10l %.6D %.6t %N", "%{P}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
}
"""Without and with --long. The braces stand for the widths of the longest names."""
SHORT_STATES: Final = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng", "reserved": "resv"}
_STATES: Final = (
    *("idle", "down", "drain", "maint", "no_respond", *SHORT_STATES),
    *("completing", "fail", "future", "planned", "powered_down", "reboot", "unknown"),
)


class Line(NamedTuple):
    """Nodes that look alike in the columns that were asked for."""

    partition: str
    is_default: bool
    leaf: LeafReport
    nodes: list[Node]


def _of_node(value: Callable[[Node], object]) -> Callable[[Line], object]:
    return lambda line: value(line.nodes[0]) if line.nodes else "n/a"


def _least(value: Callable[[Node], int]) -> Callable[[Line], object]:
    return lambda line: f"{min(each := set(map(value, line.nodes)), default=0)}{'+' * (len(each) > 1)}"


def _node_counts(line: Line) -> str:
    busy = sum(node.report.containers > 0 for node in line.nodes)
    idle = sum(node.is_usable and not node.report.containers for node in line.nodes)
    return f"{busy}/{idle}/{len(line.nodes) - busy - idle}/{len(line.nodes)}"


def _cpu_counts(line: Line) -> str:
    used, total = sum(node.used_cpus for node in line.nodes), sum(node.cpus for node in line.nodes)
    idle = sum(node.cpus - node.used_cpus for node in line.nodes if node.is_usable)
    return f"{used}/{idle}/{total - used - idle}/{total}"


def _short_state(node: Node) -> str:
    return node.state.replace(word := node.state.rstrip("*"), SHORT_STATES.get(word, word))


def _always(heading: str, names: str, value: object) -> Field[Line]:
    return Field(heading, lambda line: value, names)


TOTALS: Final[tuple[Field[Line], ...]] = (
    Field("NODELIST", lambda line: fold(node.name for node in line.nodes), "N NodeList"),
    Field("NODES", lambda line: len(line.nodes), "D Nodes"),
    Field("NODES(A/I)", lambda line: _node_counts(line).rsplit("/", 2)[0], "A NodeAI"),
    Field("NODES(A/I/O/T)", _node_counts, "F NodeAIOT"),
    Field("CPUS(A/I/O/T)", _cpu_counts, "C CPUsState"),
)
SIZES: Final[tuple[Field[Line], ...]] = (
    Field("CPUS", _least(lambda node: node.cpus), "c CPUs"),
    Field("SOCKETS", _least(lambda node: node.cpus), "X Sockets"),
    Field("S:C:T", lambda line: f"{_least(lambda node: node.cpus)(line)}:1:1", "z SocketCoreThread"),
    Field("MEMORY", _least(lambda node: node.memory_mib), "m Memory"),
    Field("FREE_MEM", _least(lambda node: node.memory_mib - node.used_memory_mib), "e FreeMem"),
)
"""Nodes that differ only in these share a line, unless it is --exact."""
FIELDS: Final = Fields[Line](
    *TOTALS,
    *SIZES,
    Field("PARTITION", lambda line: line.partition + "*" * line.is_default, "P Partition"),
    Field("PARTITION", lambda line: line.partition, "R PartitionName"),
    Field("AVAIL", lambda line: availability(line.leaf).replace("inactive", "inact"), "a Available"),
    Field("TIMELIMIT", lambda line: short_duration(line.leaf.max_run_time_s, "infinite"), "l Time"),
    Field("DEFAULTTIME", lambda line: short_duration(line.leaf.default_run_time_s, "n/a"), "L DefaultTime"),
    Field("STATE", _of_node(lambda node: node.state), "T StateLong"),
    Field("STATE", _of_node(_short_state), "t StateCompact"),
    Field("STATECOMPLETE", _of_node(lambda node: "+".join([node.base_state, *node.flags])), "StateComplete"),
    Field("REASON", _of_node(lambda node: node.reason or "none"), "E Reason"),
    Field("HOSTNAMES", _of_node(lambda node: node.name), "n NodeHost"),
    Field("NODE_ADDR", _of_node(lambda node: node.report.address), "o NodeAddr"),
    Field("GRES", _of_node(Node.gres), "G Gres"),
    Field("GRES_USED", _of_node(lambda node: node.gres(used=True)), "GresUsed"),
    Field("ALLOCMEM", _of_node(lambda node: node.used_memory_mib), "AllocMem"),
    Field("AVAIL_FEATURES", _of_node(lambda node: node.features), "f Features"),
    Field("ACTIVE_FEATURES", _of_node(lambda node: node.features), "b features_act"),
    _always("CLUSTER", "V Cluster", CLUSTER_NAME),
    _always("VERSION", "v Version", RELEASE),
    _always("CORES", "Y Cores", 1),
    _always("THREADS", "Z Threads", 1),
    _always("WEIGHT", "w Weight", 1),
    _always("TMP_DISK", "d Disk", 0),
    _always("CPU_LOAD", "O CPUsLoad", "N/A"),
    _always("JOB_SIZE", "s Size", "1-infinite"),
    _always("MAX_CPUS_PER_NODE", "B MaxCPUsPerNode", "UNLIMITED"),
    _always("ROOT", "r Root", "no"),
    _always("OVERSUBSCRIBE", "h OverSubscribe", "NO"),
    _always("GROUPS", "g Groups", "all"),
    _always("USER", "u U User UserLong", "Unknown"),
    _always("TIMESTAMP", "H TimeStamp", "Unknown"),
)


def main(arguments: list[str]) -> int:
    parsed = getopt.read("sinfo [OPTION]...", arguments, OPTIONS)
    given = getopt.given_in(parsed, VARIABLES)
    if parsed.words:
        raise UsageError(f"Unrecognized option: {parsed.words[0]}")
    check_clusters(given)
    api = open_api()
    return repeat(given, lambda: _show(api, given))


def _show(api: Api, given: Mapping[str, str | None]) -> int:
    partitions, is_wanted = Partitions(api), _node_test(given)
    nodes = list(filter(is_wanted, nodes_of(api, partitions)))
    named = set(map(partitions.path_of, listed_in(given, "partition")))
    whole = [
        Line(
            partitions.name_of(path), path == partitions.default, leaf, [each for each in nodes if path in each.queues]
        )
        for path, leaf in partitions.leaves.items()
        if not named or path in named
    ]
    usual = next(FORMATS[name] for name in FORMATS if name in given or not name)["long" in given].format(
        P=max([9, *(len(line.partition) + line.is_default for line in whole)]),
        N=max([8, *(len(node.name) for node in nodes)]) + 1,
    )
    columns = FIELDS.columns(given.get("format") or usual, given.get("Format"))
    lines = _lines(whole, columns, given)
    FIELDS.sort(lines, given.get("sort") or "N" * ("Node" in given))
    if "noheader" not in given and ("long" in given or "iterate" in given):
        print(time.ctime())
    print_columns(columns, lines, "noheader" not in given)
    return 0


def _node_test(given: Mapping[str, str | None]) -> Callable[[Node], bool]:
    names, states = set(expand(given.get("nodes") or "")), set(map(_state, listed_in(given, "states")))

    def is_wanted(node: Node) -> bool:
        return (
            ("nodes" not in given or node.name in names)
            and (not states or not states.isdisjoint(["all", node.base_state, node.state.rstrip("*"), *node.flags]))
            and ("responding" if "no_respond" in node.flags else "dead") not in given
            and ("list-reasons" not in given or node.reason is not None)
        )

    return is_wanted


def _state(typed: str) -> str:
    word = typed.lower()
    known = {short: name for name, short in SHORT_STATES.items()} | {name: name for name in (*_STATES, "all")}
    if found := known.get(word) or next((name for name in _STATES if name.startswith(word)), None):
        return found
    raise UsageError(f'Bad state string: "{typed[:80]}"\nvalid states: {",".join(_STATES)}')


def _lines(whole: Iterable[Line], columns: list[Column[Line]], given: Mapping[str, str | None]) -> list[Line]:
    summed = TOTALS + SIZES * ("exact" not in given)
    telling = [column.field for column in columns if column.field not in summed]
    shows_partitions = any(field.heading == "PARTITION" for field in telling)
    lines: dict[tuple[str, ...], Line] = {}
    members: dict[tuple[str, ...], dict[str, Node]] = defaultdict(dict)
    for each in _node_by_node(whole, shows_partitions and "Node" not in given):
        key = tuple(text_of(field, each) for field in telling)
        key += (each.partition, each.nodes[0].name) if "Node" in given else ()
        lines.setdefault(key, each)
        members[key] |= {node.name: node for node in each.nodes}
    return [line._replace(nodes=list(members[key].values())) for key, line in lines.items()]


def _node_by_node(whole: Iterable[Line], with_empty: bool) -> Iterator[Line]:
    for line in whole:
        if with_empty and not line.nodes:
            yield line
        yield from (line._replace(nodes=[node]) for node in line.nodes)
