"""A log in the Standard Workload Format, as a scenario. It knows no nodes, so the machine is one pool of processors."""

import gzip
import io
import math
import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple, overload

import msgspec

from treadle.config.source import Place, read_source
from treadle.config.text import decode_text
from treadle.model.errors import InputError
from treadle.model.resources import MEMORY, VCORES
from treadle.simulator.scenario import NodeGroup, Scenario, ScenarioJob

MAX_LOG_MIB: Final = 128
MIB_PER_PROCESSOR: Final = 1024
_LINE: Final = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
PARTS_OF_A_JOB: Final = (2, 3, 4)
"""The statuses of lines that repeat one stretch of a job, which should have a line of its own too."""


class _Record(NamedTuple):
    """The format's eighteen fields. Each is -1 where it is not known."""

    number: float
    submit_s: float
    wait_s: float
    run_s: float
    processors: float
    cpu_s: float
    memory: float
    asked_processors: float
    asked_s: float
    asked_memory: float
    status: float
    user: float
    group: float
    program: float
    queue: float
    partition: float
    preceding_job: float
    think_s: float


class _Jobs(Sequence[ScenarioJob]):
    """A log may have a million, so each is kept as a few numbers, and made when it is asked for."""

    _KEPT: Final = (
        "number",
        "submit_s",
        "run_s",
        "processors",
        "asked_processors",
        "asked_s",
        "user",
        "group",
        "queue",
    )
    _UNKNOWN: Final = _Record._make([-1.0] * len(_Record._fields))

    def __init__(self) -> None:
        self._columns = {name: array("d") for name in self._KEPT}
        self.ids: set[str] = set()
        """Only while the log is read."""
        self.largest = 0

    def add(self, line: _Record) -> bool:
        """Returns whether it says enough to be run."""
        if (job := _job(line)) is None:
            return False
        if job.id in self.ids:
            raise InputError(f"there is already a job {job.id}")
        self.ids.add(job.id)
        self.largest = max(self.largest, int(job.vcores))
        for name, column in self._columns.items():
            column.append(getattr(line, name))
        return True

    def __len__(self) -> int:
        return len(self._columns["number"])

    @overload
    def __getitem__(self, index: int) -> ScenarioJob: ...
    @overload
    def __getitem__(self, index: slice) -> list[ScenarioJob]: ...
    def __getitem__(self, index: int | slice) -> ScenarioJob | list[ScenarioJob]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        job = _job(self._UNKNOWN._replace(**{name: column[index] for name, column in self._columns.items()}))
        assert job is not None
        return job


def read_swf(path: Path) -> tuple[Scenario, list[str]]:
    """Returns the scenario, and warnings."""
    text = _text(path)
    jobs = _Jobs()
    parts: dict[float, list[tuple[int, _Record]]] = defaultdict(list)
    whole: set[float] = set()
    left_out = 0
    for number, written in enumerate(_LINE.finditer(text), 1):
        if not (fields := written[0].partition(";")[0].split()):
            continue
        with Place(path, number).in_errors():
            line = _parse(fields)
            if line.status in PARTS_OF_A_JOB:
                parts[line.number].append((number, line))
                continue
            whole.add(line.number)
            left_out += not jobs.add(line)
    joined = 0
    for own in (own for job_number, own in parts.items() if job_number not in whole):
        with Place(path, own[0][0]).in_errors():
            is_added = jobs.add(_joined([line for _, line in own]))
            joined, left_out = joined + is_added, left_out + (not is_added)
    jobs.ids.clear()
    if not jobs:
        raise InputError(f"{path} has no job with a submit time, a run time and processors")
    counts = {
        "jobs left out, for want of a submit time, a run time or processors": left_out,
        "jobs with lines only for their parts, each run as one of their summed length": joined,
    }
    warnings = [f"{what}: {count:,}" for what, count in counts.items() if count]
    largest = jobs.largest
    stated = _header(text, "MaxProcs") or _header(text, "MaxNodes")
    if stated < largest:
        warnings.append(f"no MaxProcs line covers the largest job, so the machine has that job's {largest} processors")
    processors = max(stated, largest)
    machine = NodeGroup(name="machine", memory_mib=processors * MIB_PER_PROCESSOR, vcores=processors)
    return Scenario(until_s=None, nodes=(machine,), jobs=jobs), warnings


def _text(path: Path) -> str:
    content = read_source(path, MAX_LOG_MIB)
    if content.startswith(b"\x1f\x8b"):  # The Parallel Workloads Archive publishes its logs gzipped.
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read((MAX_LOG_MIB << 20) + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot unpack {path}: {error}") from None
        if len(content) > MAX_LOG_MIB << 20:
            raise InputError(f"{path} is larger than {MAX_LOG_MIB} MiB, unpacked")
    return decode_text(content, errors="replace")


def _header(text: str, name: str) -> int:
    found = re.search(rf";\s*{name}:\s*([0-9]{{1,6}})\b", text, re.IGNORECASE)
    return int(found[1]) if found else 0


def _parse(fields: list[str]) -> _Record:
    if len(fields) != len(_Record._fields):
        raise InputError(
            f"a job has {len(_Record._fields)} numbers with spaces between them, and here are {len(fields)}"
        )
    try:
        line = _Record._make(map(float, fields))
    except ValueError as error:
        raise InputError(f"{str(error).partition(': ')[2]} is not a number") from None
    if not all(map(math.isfinite, line)):
        raise InputError("a number is not finite")
    return line


def _joined(parts: list[_Record]) -> _Record:
    """Only the first part need have a submit time."""
    lengths_s = [part.run_s for part in parts]
    return parts[0]._replace(
        run_s=sum(lengths_s) if min(lengths_s) >= 0 else -1, processors=max(part.processors for part in parts)
    )


def _job(line: _Record) -> ScenarioJob | None:
    processors = math.ceil(line.processors if line.processors > 0 else line.asked_processors)
    if min(line.submit_s, line.run_s) < 0 or processors <= 0:
        return None
    job = {
        "id": f"{line.number:.0f}",
        "submit_s": line.submit_s,
        "duration_s": line.run_s,
        # A job that was let overrun in the log is not failed for it here.
        "time_limit_s": max(line.asked_s, line.run_s) if line.asked_s > 0 else None,
        "user": f"u{line.user:.0f}" if line.user >= 0 else "user",
        "groups": [f"g{line.group:.0f}"] if line.group >= 0 else [],
        "queue": f"q{line.queue:.0f}" if line.queue >= 0 else None,
        MEMORY: processors * MIB_PER_PROCESSOR,
        VCORES: processors,
    }
    try:
        return msgspec.convert(job, ScenarioJob)
    except msgspec.ValidationError as error:
        raise InputError(f"a number is out of range ({error})") from None
