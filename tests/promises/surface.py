"""All that programs may rely on, one line each. `python -m tests.promises.surface` records it in `surface.txt`."""

import inspect
import pkgutil
import re
from pathlib import Path

import click
from msgspec import inspect as types

import treadle
from treadle.cli.main import treadle as root_command
from treadle.config.settings.schema import Settings
from treadle.manager.http.server import ROUTES
from treadle.simulator.scenario import Scenario
from treadle.simulator.simulation import Result

RECORD = Path(__file__).with_name("surface.txt")
STUB = Path(__file__).parents[2] / "src/treadle/client/job_options.pyi"
# What the examples in docs/python.md and docs/hardware.md use, each with the parameters or fields that they give.
AS_A_LIBRARY = {
    "treadle.scheduling.scheduler": {
        "Scheduler.__init__": "config",
        "Scheduler.put_node": "spec",
        "Scheduler.add_job": "job_id path user now",
        "Scheduler.offer": "job",
        "Scheduler.set_count": "ask count now",
        "Scheduler.schedule": "now",
        "Scheduler.release": "container now",
    },
    "treadle.scheduling.work": {"Ask.__init__": "job shape", "Shape.__init__": "size"},
    "treadle.scheduling.tags": {
        "TagCounts.add": "job_id job_tags node rack tags",
        "TagCounts.remove": "job_id job_tags node rack tags",
        "TagCounts.query": "scope place tags namespace job_id operator",
    },
    "treadle.model.resources": {"Resources.__init__": "memory millicores", "Resources.from_size": "size"},
    "treadle.model.hardware": {
        "Gpu": "uuid model",
        "Fpga": "type alias fixed_id problem major minor",
        "Hardware": "gpus fpgas",
        "Wants": "gpu_model",
    },
    "treadle.model.nodes": {"NodeSpec": "name size"},
    "treadle.model.queues": {"QueueConfig.per_user": ""},
    "treadle.topology.machine": {
        "Machine.__init__": "hardware size",
        "Machine.has_devices": "size wants",
        "Machine.has_numa": "size wants",
        "Machine.choose": "size wants",
        "Machine.take": "holder assignment",
        "Machine.holders": "",
        "Machine.release": "holder",
    },
    "treadle.topology.numa": {"NumaAllocator": ""},
    "treadle.topology.gpus": {"GpuAllocator": ""},
    "treadle.topology.fpgas": {"FpgaAllocator": ""},
    "treadle.agent.hardware.tools": {"run_tool": ""},
}


def commands(command, name):
    yield f"command {name}"
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), f"{name} {child}")


def fields(kind, path, within=()):
    """Every path into a JSON value, and the values of its enumerations."""
    match kind:
        case types.StructType() if kind.cls not in within:
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from fields(field.type, f"{path}.{field.encode_name}", (*within, kind.cls))
        case types.UnionType():
            for choice in kind.types:
                yield from fields(choice, path, within)
        case types.Metadata():
            yield from fields(kind.type, path, within)
        case types.CollectionType():
            yield from fields(kind.item_type, f"{path}[]", within)
        case types.DictType():
            yield from fields(kind.value_type, f"{path}.*", within)
        case types.EnumType():
            yield from (f"{path} = {member.value}" for member in kind.cls)
        case types.LiteralType():
            yield from (f"{path} = {value}" for value in kind.values)


def routes():
    """A type that many routes share is spelled out once, under its own name."""
    kinds = {}
    for route in ROUTES:
        for part in ("query", "body", "answer"):
            if kind := getattr(route, part):
                kinds[kind.__name__] = kind
                yield f"route {route.method} {route.path} {route.status} {part} {kind.__name__}"
    for name, kind in kinds.items():
        yield from fields(types.type_info(kind), f"json {name}", tuple(set(kinds.values()) - {kind}))


def python(thing, name):
    yield f"python {name}"
    if inspect.isclass(thing):
        for field in getattr(thing, "__struct_fields__", None) or getattr(thing, "__optional_keys__", ()):
            yield f"python {name}.{field}"
        for member in vars(thing):
            if inspect.isfunction(method := getattr(thing, member, None)) and (
                member[0] != "_" or member == "__init__"
            ):
                yield from python(method, f"{name}.{member}")
    elif inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            is_needed = parameter.default is parameter.empty
            position = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
            yield f"python {name}({position}: {parameter.name}{'' if is_needed else '=...'})"


def as_shown(thing, name, shown):
    """Of its lines, those of the parameters and fields that are `shown`."""
    for line in python(thing, name):
        part = re.fullmatch(r"(?:\.|\(\S+ )(\w+)(?:=\.\.\.)?\)?", rest := line.removeprefix(f"python {name}"))
        if not rest or (part and part[1] in shown.split()):
            yield line


def surface():
    lines = {*commands(root_command, "treadle"), *routes()}
    for kind in (Settings, Scenario, Result):
        lines.update(fields(types.type_info(kind), f"file {kind.__name__}"))
    for name in treadle.__all__:
        lines.update(python(getattr(treadle, name), f"treadle.{name}"))
    lines.update(python(pkgutil.resolve_name("treadle.dask:TreadleCluster"), "treadle.dask.TreadleCluster"))
    for module, things in AS_A_LIBRARY.items():
        for name, shown in things.items():
            lines.update(as_shown(pkgutil.resolve_name(f"{module}:{name}"), f"{module}.{name}", shown))
    return {line for line in lines if not line.endswith("(0: self)")}


def job_options_stub():
    """`JobOptions` is made as the program runs, so type checkers need it written out."""
    lines = [
        "# Generated from the table in model/job_spec.py by `python -m tests.promises.surface`. Do not edit.",
        "from collections.abc import Iterable, Mapping, Sequence",
        "from datetime import datetime, timedelta",
        "from os import PathLike",
        "from typing import Literal, TypedDict",
        "",
        "class JobOptions(TypedDict, total=False):",
    ]
    for keyword, kind in treadle.JobOptions.__annotations__.items():
        lines.append(f"    {keyword}: " + re.sub(r"\w+\.", "", inspect.formatannotation(kind)).replace("'", '"'))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    STUB.write_text(job_options_stub())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(surface())))
