"""What each container of a request needs, whoever asks: a batch job, a YARN master or a simulation."""

from msgspec import Struct

from treadle.model.constraints import Constraint, parse_constraint
from treadle.model.hardware import Wants
from treadle.model.images import labels_needed
from treadle.model.job_spec import JobSpec
from treadle.model.resources import Size


class Requirements(Struct, frozen=True):
    size: Size
    labels: dict[str, str] = {}
    wants: Wants = Wants()
    tags: tuple[str, ...] = ()
    constraint: Constraint | None = None
    prefer_nodes: frozenset[str] = frozenset()
    prefer_racks: frozenset[str] = frozenset()
    only_preferred: bool = False
    """No other place will do, however long it has waited."""
    on_nodes: frozenset[str] = frozenset()
    """If any are named, no other will do."""
    avoid_nodes: frozenset[str] = frozenset()
    exclusive: bool = False
    """It takes all of a node, and `size` is the least that will do."""
    gang: bool = False
    same: str | None = None
    """The label whose value a gang's nodes share, or `rack`."""
    time_limit_s: float | None = None


def requirements_of(spec: JobSpec, size: Size, time_limit_s: float | None = None) -> Requirements:
    """`size` and `time_limit_s` are the job's own, with the defaults of its cluster and queue filled in."""
    sha256 = spec.bitstream.sha256.lower() if spec.bitstream else None
    return Requirements(
        size,
        spec.labels | labels_needed(spec.image),
        Wants(spec.numa, spec.gpu_model, spec.fpga_type, sha256, spec.gpu_memory_mib),
        tuple(dict.fromkeys(spec.tags)),
        None if spec.constraint is None else parse_constraint(spec.constraint),
        prefer_nodes=frozenset(spec.prefer_nodes),
        prefer_racks=frozenset(spec.prefer_racks),
        on_nodes=frozenset(spec.on_nodes),
        avoid_nodes=frozenset(spec.avoid_nodes),
        exclusive=spec.exclusive,
        gang=spec.gang or spec.parts > 1,
        same=spec.same,
        time_limit_s=time_limit_s,
    )
