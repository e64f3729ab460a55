"""The large parts of the jobs in memory. One user's jobs share those that are alike, and each counts once."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar

from msgspec.structs import astuple, replace

from treadle.model.environments import Environment, based_on, bytes_of, layers_of
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Submission

Record = TypeVar("Record", JobSpec, Submission)
USUAL_BYTES: Final = 32 << 10
"""Of a command, or of an environment. The limit on a user's jobs covers so much."""
RECENT_ENVIRONMENTS: Final = 16


class Payloads:
    """Of one user."""

    def __init__(self) -> None:
        self.jobs = 0
        self.bytes = 0
        self._holders: Counter[int] = Counter()
        """How many jobs have each part, by its `id`."""
        self._recent: list[JobSpec] = []
        """Newest first, each with another base to its environment."""
        self._last: Submission | None = None

    def shared(self, spec: JobSpec) -> JobSpec:
        """An equal spec, whose parts are those of a recent job where they can be. Nothing changes."""
        if not self._recent:
            return spec
        like, env = self._recent[0], spec.env
        for recent in () if isinstance(env, Environment) else self._recent:
            if (found := recent.env if recent.env is env else based_on(recent.env, env)) is not None:
                like, env = recent, found
                break
        # The order of a grid's names decides which values each task gets.
        grid = like.grid if list(like.grid.items()) == list(spec.grid.items()) else spec.grid
        if env is like.env and grid is like.grid and replace(spec, env=env) == like:
            return like
        return replace(_with_parts_of(like, replace(spec, env=like.env)), env=env, grid=grid)

    def bytes_with(self, spec: JobSpec) -> int:
        new = (measure(part) for part, measure in _parts(spec) if id(part) not in self._holders)
        return self.bytes + _own_bytes(spec) + sum(new)

    def add(self, submission: Submission) -> Submission:
        """Its spec has been through `shared`. Returns an equal one, which shares its smaller parts too."""
        spec, last = submission.spec, self._last or submission
        self._last = replace(_with_parts_of(last, replace(submission, spec=last.spec)), spec=spec)
        self.count(spec)
        base = layers_of(spec.env)[0]
        self._recent = [spec, *(each for each in self._recent if layers_of(each.env)[0] is not base)]
        del self._recent[RECENT_ENVIRONMENTS:]
        return self._last

    def count(self, spec: JobSpec) -> None:
        """Without offering its parts to later jobs, as for a step."""
        self.jobs, self.bytes = self.jobs + 1, self.bytes_with(spec)
        for part, _ in _parts(spec):
            self._holders[id(part)] += 1

    def remove(self, spec: JobSpec) -> None:
        self.jobs, self.bytes = self.jobs - 1, self.bytes - _own_bytes(spec)
        for part, measure in _parts(spec):
            self._holders[id(part)] -= 1
            if not self._holders[id(part)]:
                del self._holders[id(part)]
                self.bytes -= measure(part)
                self._forget(part)

    def _forget(self, part: object) -> None:
        """No job has it any more. The environments that came with it may still be in use."""
        self._recent = [
            replace(each, input=b"", script=b"", grid={})
            if any(part is its for its in (each.input, each.script, each.grid))
            else each
            for each in self._recent
            if part is not layers_of(each.env)[0]
        ]


def _with_parts_of(other: Record, record: Record) -> Record:
    pairs = zip(astuple(record), astuple(other), strict=True)
    return type(record)(*[its if own is its or own == its else own for own, its in pairs])


def _parts(spec: JobSpec) -> list[tuple[Any, Callable[[Any], int]]]:
    """Those that jobs may share, each with its measure."""
    parts: list[tuple[Any, Callable[[Any], int]]] = [
        (layers_of(spec.env)[0], _unusual_bytes),
        (spec.explicit_env, bytes_of),
        (spec.binary_env, bytes_of),
        (spec.input, len),
        (spec.script, len),
        (spec.grid, _grid_bytes),
    ]
    return list({id(part): (part, measure) for part, measure in parts if part}.values())


def _unusual_bytes(env: Mapping[str, str]) -> int:
    return max(0, bytes_of(env) + bytes_of(env.values()) - USUAL_BYTES)


def _grid_bytes(grid: Mapping[str, list[str]]) -> int:
    return sum(map(bytes_of, grid.values()))


def _own_bytes(spec: JobSpec) -> int:
    changes, places = layers_of(spec.env)[1], (spec.prefer_nodes, spec.prefer_racks, spec.on_nodes, spec.avoid_nodes)
    texts = (spec.command, changes, list(filter(None, changes.values())), spec.env_templates.values(), *places)
    dependencies = [each.job for group in spec.depends for each in group]
    return max(0, sum(map(bytes_of, texts)) + 4 * bytes_of([*spec.after, *dependencies]) - USUAL_BYTES)
