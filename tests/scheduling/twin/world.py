"""All that the twin remembers. It stores no totals: they are added up from the containers."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from treadle.model.applications import RequestKey
from treadle.model.hardware import Assignment
from treadle.model.nodes import NodeSpec
from treadle.model.queues import ROOT, lineage
from treadle.model.requirements import Requirements
from treadle.model.resources import FPGAS, GPUS, MILLI, Resources

RECLAIMABLE = "the reclaimable queues"
FPGA = FPGAS, "intel"


class Disagreement(AssertionError):
    pass


def agree(twins, clusters, about):
    if twins != clusters:
        raise Disagreement(f"{about}: the twin has {twins}, and the cluster {clusters}")


@dataclass(eq=False)
class Node:
    spec: NodeSpec
    relabelled: dict = field(default_factory=dict)
    silent: bool = False
    drained: bool = False
    bitstreams: dict = field(default_factory=dict)
    """What each FPGA holds, by its key."""
    last_used: dict = field(default_factory=dict)

    def describe(self, spec):
        cards = {GPUS: len(spec.hardware.gpus), FPGAS: len(spec.hardware.fpgas)}
        self.spec, self.name, self.capacity = spec, spec.name, Resources.from_size(spec.size | cards)
        self.bitstreams = {card.key: card.sha256 for card in spec.hardware.fpgas}
        self.models = {gpu.uuid: gpu.model for gpu in spec.hardware.gpus}
        self.cards = Counter({(GPUS, m): MILLI * count for m, count in Counter(self.models.values()).items()})
        self.cards += {FPGA: len(spec.hardware.fpgas)}

    @property
    def labels(self):
        return {key: value for key, value in (self.spec.labels | self.relabelled).items() if value is not None}


@dataclass(eq=False)
class Job:
    world: "World" = field(repr=False)
    id: str
    user: str
    groups: tuple
    age: int
    """Lower is older."""
    leaf: str
    priority: int
    tags: tuple
    start_by: float
    asks: dict = field(default_factory=dict)
    """By request. Under `None` are a batch job's tasks, or an application's master."""
    held: bool = False
    dependent: bool = False
    ending: bool = False
    admitted: bool = False
    has_started: bool = False
    owed: float = math.inf
    """Once room has stood idle for it: how many jobs came to that before it."""

    def take_place(self):
        """After its leaf or the settings have changed."""
        world = self.world
        self.queues, self.settings = lineage(self.leaf), world.queues[self.leaf]
        self.user_limits = world.config.user(self.user, self.groups)
        self.is_reclaimable = world.is_reclaimable(self.leaf)
        self.gives_way = world.rules.preemption and self.is_reclaimable
        above = [ROOT, RECLAIMABLE, *filter(world.is_reclaimable, self.queues)] if self.is_reclaimable else self.queues
        self.branch = [*above, *[(self.leaf, self.user)] * (self.settings.share_among == "users"), self]
        """The levels at which it is ordered: queues, its leaf and user if the users share that, and itself."""


@dataclass(eq=False)
class Ask:
    job: Job
    key: RequestKey | None
    needs: Requirements
    is_master: bool = False
    count: int = 0
    choosy_until: float = -math.inf
    """Until then it takes only a place that it prefers."""
    passed_over_at: list = field(default_factory=list)
    """The times from which its wait may count."""
    has_reserved: bool = False

    def __post_init__(self):
        self.asked = Resources.from_size(self.needs.size)
        self._by_memory = self.asked if self.needs.wants.numa else Resources(self.asked.memory, 0, self.asked.named)
        self.time_limit_s = self.needs.time_limit_s or math.inf
        self.priority = self.key.priority if self.key else -math.inf

    @property
    def size(self):
        return self._by_memory if self.job.world.config.options.memory_only else self.asked

    @property
    def batch(self):
        return self.count if self.needs.gang else 1

    @property
    def labels(self):
        return self.needs.labels | self.job.settings.labels

    def suitable_cards(self, node):
        wanted = self.needs.wants.gpu_model
        kinds = (kind for kind in node.cards if self.size.get(kind[0]))
        return {kind for kind in kinds if kind == FPGA or wanted in (None, kind[1].lower())}

    def forget_wait(self):
        self.passed_over_at, self.has_reserved = [], False


@dataclass(eq=False)
class Container:
    """One without an `id` is only imagined."""

    ask: Ask
    node: Node
    assignment: Assignment = field(default_factory=Assignment)
    id: str | None = None
    started_at: float = 0.0
    ends_by: float = math.inf
    has_tags: bool = True
    launched: bool = True
    stopping: bool = False

    @property
    def job(self):
        return self.ask.job

    @property
    def protected_until(self):
        return self.started_at + (self.job.settings.protected_for_s or 0)

    @cached_property
    def cards(self):
        """By kind. Held room has no cards yet, and counts as the last kind by name that would suit."""
        cards = Counter({FPGA: self.ask.size.get(FPGAS)})
        for uuid, amount in self.assignment.gpus.items():
            cards[GPUS, self.node.models[uuid]] += amount
        if self.ask.size.get(GPUS) and not self.assignment.gpus:
            cards[max(self.ask.suitable_cards(self.node))] = self.ask.size.get(GPUS)
        return +cards


@dataclass(eq=False)
class Nomination:
    """Room that is held for a preemptor."""

    ask: Ask
    nodes: list
    model: str | None
    awaits: list
    """Its own victims, and all that were chosen before them."""

    def __post_init__(self):
        self.room = [Container(self.ask, node, has_tags=False) for node in self.nodes]
        self.racks = {node.spec.rack for node in self.nodes}


def total(containers):
    return Resources.total([container.ask.size for container in containers])


class Load:
    """Some containers, real or imagined, and the held room that binds beside them. It never changes."""

    def __init__(self, containers, nominations=(), withheld=None, model=None):
        self.containers, self.nominations, self.withheld = containers, nominations, withheld or {}
        self.model = model
        """The only GPU model on offer, while a gang is tried on that."""

    def plus(self, *containers):
        return Load([*self.containers, *containers], self.nominations, self.withheld, self.model)

    def without(self, containers):
        return Load([c for c in self.containers if c not in containers], self.nominations, self.withheld, self.model)

    def offering(self, model):
        return self if model == self.model else Load(self.containers, self.nominations, self.withheld, model)

    def at(self, level):
        """The containers of the jobs that have the level on their branch."""
        return self._by_level[level]

    def on(self, node):
        return self._by_node[node]

    def used(self, is_counted):
        return total(filter(is_counted, self.containers))

    @cached_property
    def _by_node(self):
        return _grouped(self.containers, lambda container: container.node)

    @cached_property
    def _by_level(self):
        levels = defaultdict(list)
        for job, own in self._by_job.items():
            for level in job.branch:
                levels[level] += own
        return levels

    @cached_property
    def _by_job(self):
        return _grouped(self.containers, lambda container: container.ask.job)


def _grouped(containers, key):
    groups = defaultdict(list)
    for container in containers:
        groups[key(container)].append(container)
    return groups


class World:
    def __init__(self, config, rules, either):
        self.now, self.config, self.rules = 0.0, config, rules
        self.either = either
        """Picks one of several things that the rules allow. The likeliest comes first; `about` names the choice."""
        self.queues = {path: config.settings(path) for path in config.queues}
        self.draining = set()
        self.known = {}
        """Nodes by name, lost ones too."""
        self.places = []
        """Nodes in the order that they joined. A lost one leaves `None`."""
        self.vacated = []
        self.jobs = {}
        self.running = []
        """Oldest first."""
        self.windows = []
        self.promotions = 0
        self.in_front = []
        self.layouts = []
        """Where the cluster said that the shares lie, the likeliest first."""
        self.keep_per_gpu = Resources.from_size(rules.keep_per_gpu)
        self.forget_what_is_not_stored()

    def forget_what_is_not_stored(self):
        self.nominations = []
        self.evicting = []
        self.gpu_tasks = Counter()
        """How many have started, by their amounts."""
        self.past = {}
        """A half-life and an average of past usage, for a queue or for a leaf and a user."""
        self.below_since = {}
        """For a leaf and its minimum or its share, for a leaf and a user, and for a job."""
        self.arrears = {}
        """As of the last pass."""
        self.displaced = {}
        """For each job or user that was evicted while nothing else changed, the first row of the table that did it."""

    def is_reclaimable(self, queue):
        return any(self.queues[path].reclaimable for path in lineage(queue)[1:])

    @property
    def members(self):
        """The nodes that count in shares, in service or not."""
        return [node for node in self.places if node]

    @property
    def nodes(self):
        return [node for node in self.places if node and not (node.silent or node.drained)]

    def size(self, nodes=None):
        nodes = set(self.members if nodes is None else nodes)
        whole = [node.capacity for node in nodes if not node.drained]
        return Resources.total([*whole, total(c for c in self.running if c.node.drained and c.node in nodes)])

    def load(self, nominations=None):
        nominations = self.nominations if nominations is None else nominations
        return Load(self.running + [room for each in nominations for room in each.room], list(nominations))

    def containers_of(self, job):
        return [container for container in self.running if container.job is job]

    def nominated(self, ask):
        return sum(len(each.nodes) for each in self.nominations if each.ask is ask)

    def waits(self, ask):
        return ask.job.admitted and ask.count > self.nominated(ask)

    def waiting(self):
        return [ask for job in self.jobs.values() for ask in job.asks.values() if self.waits(ask)]

    def is_choosy(self, ask):
        return ask.needs.only_preferred or self.now < ask.choosy_until
