"""Builds a `JobSpec` from the options given on a command line, in a job file or in Python."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from treadle.client.environment import as_utf8, current_environment, current_shell
from treadle.client.script_copy import with_script_copy
from treadle.client.times import parse_start
from treadle.model.arrays import MAX_TASKS
from treadle.model.constraints import parse_constraint
from treadle.model.dependencies import parse_dependencies
from treadle.model.errors import InputError, os_errors_as, suggestion
from treadle.model.images import is_path
from treadle.model.job_spec import OPTIONS, JobSpec
from treadle.model.options import Option
from treadle.model.placeholders import fill
from treadle.model.signals import parse_warning
from treadle.model.sweeps import EACH, combinations
from treadle.model.units import parse_duration_s, parse_memory_mib

Names = str | Sequence[str]
Body = TypeVar("Body", bound=msgspec.Struct)


class BadOption(InputError):
    def __init__(self, option: str, problem: str) -> None:
        super().__init__(f"{option}: {problem}")
        self.option = option
        self.problem = problem


def build_spec(command: Sequence[str | os.PathLike[str]], options: Mapping[str, Any], **more: object) -> JobSpec:
    """`options` are `JobOptions`, with `None` for one that is not given; `more` are fields of the job as they stand."""
    if isinstance(command, str):
        raise InputError(f'a command is a list of words; for a shell, write ["sh", "-c", {command[:200]!r}]')
    for unknown in options.keys() - OPTIONS.keys():
        raise InputError(f"there is no option {unknown!r}{suggestion(unknown, OPTIONS)}")
    given = {name: _converted(value, OPTIONS[name][1]) for name, value in options.items() if value is not None}
    inherited, binary_env = current_environment()
    fields = {OPTIONS[name][0]: value for name, value in given.items()} | {
        "command": [_as_utf8(os.fspath(word) if isinstance(word, os.PathLike) else word) for word in command],
        "cwd": _absolute(given.get("cwd", ".")),
        "env": inherited | given.get("env", {}),
        "explicit_env": list(given.get("env", {})),
        "binary_env": binary_env,
        "shell": current_shell(),
        "grid": _grid(given),
        "script_word": None,
        "depends": _depends(given),
        "constraint": _constraint(given),
        "gpu_model": ",".join(map(str, given.get("gpu_model", ()))) or None,
    }
    if "bitstream" in given:
        fields |= {"bitstream": _bitstream(Path(given["bitstream"])), "fpgas": given.get("fpgas", 1)}
    try:
        spec = msgspec.convert(fields | more, JobSpec)
    except msgspec.ValidationError as error:
        raise _in_terms_of_options(str(error)) from None
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:200]!r} is not valid UTF-8") from None
    _refuse_unexpanded_folders(spec)
    return spec if given.get("no_copy") or spec.script or spec.image else with_script_copy(spec)


def _refuse_unexpanded_folders(spec: JobSpec) -> None:
    """Missing directories are made, and one named `~` or `$HOME` hides the output and is dangerous to remove."""
    for option, pattern in (("output", spec.output), ("error", spec.error)):
        found = re.match(r"(~[^/]*|.*\$[A-Za-z_{(][^/]*)/", fill(pattern or "", {}))
        if found and not os.path.isdir(Path(spec.cwd or "", found[1])):  # noqa: PTH112
            problem = f"no shell has expanded {found[1][:200]!r}, and there is no directory of that name"
            raise BadOption(option, f"{problem}; write the path in full")


def build_change(kind: type[Body], fields: Mapping[str, Any]) -> Body:
    """A request that changes some fields of a job. Each may be written as its option is, or be `None`."""
    options = dict(OPTIONS.values())
    given = {name: _converted(value, options[name]) if name in options else value for name, value in fields.items()}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise _in_terms_of_options(str(error)) from None


def _converted(value: Any, option: Option) -> Any:
    """A value of the wrong type is left as it is, for the check of all fields to refuse."""
    match option.kind, value:
        case "memory", str():
            return parse_memory_mib(value)
        case "duration" | "time_limit", str():
            return parse_duration_s(value)
        case "duration" | "time_limit", timedelta():
            return value.total_seconds()
        case "signal", str():
            return parse_warning(value)
        case "moment", _:
            return _moment(value)
        case "argument", _:
            return _as_utf8(value)
        case "variables", _:
            return {name: _as_utf8(text) for name, text in dict(value).items()}
        case "names", _:
            return _listed(value)
        case "image", str() | os.PathLike():
            return absolute_image(value)
        case "mounts", _:
            return [absolute_mount(str(mount)) for mount in _listed(value)]
        case "job_ids" | "words", _:
            return [word.strip() for listed in _listed(value) for word in str(listed).split(",")]
    return value


def _moment(value: object) -> float | None:
    match value:
        case str():
            return parse_start(value)
        case datetime():
            return value.timestamp()
        case timedelta():
            return time.time() + value.total_seconds()
    raise InputError(f"{value!r} is not a start; give a datetime, a timedelta, or text like 2h")


def _as_utf8(value: object) -> object:
    with suppress(UnicodeEncodeError):
        return as_utf8(value) if isinstance(value, str) else value
    return value


def grid_values(text: str) -> Iterator[str]:
    """`0.1,0.01`, `1..5`, `0..100..10`, `01..12`; `\\,` is a comma within a value."""
    for part in (part.strip().replace("\\,", ",") for part in re.split(r"(?<!\\),", text)):
        if ends := re.fullmatch(r"(-?[0-9]{1,15})\.\.(-?[0-9]{1,15})(?:\.\.([0-9]{1,15}))?", part):
            first, last, step = int(ends[1]), int(ends[2]), int(ends[3] or 1)
            if last < first or not step or (last - first) // step >= MAX_TASKS:
                raise InputError(f"the range {part} must count upwards, through at most {MAX_TASKS:,} values")
            width = len(ends[1]) if ends[1].startswith("0") else 0
            yield from (str(number).zfill(width) for number in range(first, last + 1, step))
        elif not part or (re.fullmatch(r"[-0-9.]+", part) and re.search(r"[0-9]\.\..", part)):
            raise InputError(f"in {text[:80]!r}, {part!r} is neither a value nor a range of whole numbers")
        else:
            yield part


def _listed(given: Names) -> list[str]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _grid(given: Mapping[str, Any]) -> dict[str, list[str]]:
    if isinstance(given.get("each"), str):
        raise BadOption("each", "give a list of values, not one string")
    axes = {**({EACH: given["each"]} if "each" in given else {}), **given.get("grid", {})}
    grid: dict[str, list[str]] = {}
    for name, axis in axes.items():
        # A few characters can name more values than memory holds, so none is made beyond the limit.
        room = MAX_TASKS // max(1, combinations(grid))
        grid[name] = list(islice(grid_values(axis) if isinstance(axis, str) else map(str, axis), room + 1))
        if len(grid[name]) > room:
            raise InputError(f"the sweep has more than the {MAX_TASKS:,} tasks that a job may have")
    return grid


def _depends(given: Mapping[str, Any]) -> object:
    """As plain values, since the check of all fields does not look inside a struct."""
    return msgspec.to_builtins([group for text in given.get("depends", ()) for group in parse_dependencies(str(text))])


def _absolute(path: str | os.PathLike[str]) -> str:
    try:
        return as_utf8(str(Path(path).absolute()))
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None


def absolute_image(given: str | os.PathLike[str]) -> str:
    """A path becomes absolute. A name that could be either is refused, since a guess might run a stranger's image."""
    if not isinstance(given, str) or is_path(given):
        return _absolute(os.path.expanduser(given))  # noqa: PTH111
    if given and os.path.lexists(given):
        raise BadOption("image", f"write ./{given} for what lies here, or docker://{given} for a registry's image")
    return given


def absolute_mount(text: str, base: Path = Path()) -> str:
    source, colon, rest = text.partition(":")
    return _absolute(base / os.path.expanduser(source)) + colon + rest if source else text  # noqa: PTH111


def _bitstream(path: Path) -> dict[str, str]:
    import hashlib

    with os_errors_as(f"cannot read the bitstream {path}"), path.open("rb") as file:
        return {"path": _absolute(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _constraint(given: Mapping[str, Any]) -> str | None:
    """The plain options become expressions on `*`, the tag that every task has."""
    parts = given.get("constraint", [])
    for part in parts:
        parse_constraint(part)
    for name in ("max_per_node", "max_per_rack"):
        if given.get(name, 1) < 1:
            raise BadOption(name, "it must be at least 1")
    if given.get("one_per_node") and given.get("max_per_node", 1) != 1:
        raise BadOption("max_per_node", "it contradicts one task for each node")
    limits = {"NODE": 1 if given.get("one_per_node") else given.get("max_per_node"), "RACK": given.get("max_per_rack")}
    # A constraint is tested before the new task is counted, hence one less.
    parts += [f"CARDINALITY,{scope},*,0,{most - 1}" for scope, most in limits.items() if most]
    parts += [f"IN,NODE,app-id/{job_id}/*" for job_id in given.get("near", ())]
    return f"AND({':'.join(parts)})" if len(parts) > 1 else next(iter(parts), None)


def _in_terms_of_options(problem: str) -> BadOption:
    expected, _, where = problem.partition(" - at ")
    field, in_item, _ = where.removeprefix("`key` in ").strip("`$.").partition("[")
    if field.endswith("tags") and in_item:
        expected = "a tag is 1 to 255 characters, without spaces or any of , : ( ) / = !"
    elif field in OPTIONS and OPTIONS[field][1].kind == "words" and in_item:
        expected = f"choose among {OPTIONS[field][1].metavar}"
    elif most := re.fullmatch(r"Expected `(?:array|object)` of length <= (\d+)", expected):
        expected = f"at most {int(most[1]):,} may be given"
    option = next(
        (name for name, (its_field, _) in OPTIONS.items() if its_field == field and field not in OPTIONS), field
    )
    return BadOption(option, expected.replace("`", "").replace("Expected", "expected"))
