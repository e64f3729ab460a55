"""The options of `run` and `submit`, and the job that they describe."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from treadle.cli.options import AMOUNT, DURATION, MEMORY, PAIR
from treadle.cli.output import note
from treadle.model.constraints import parse_constraint
from treadle.model.errors import InputError
from treadle.model.jobs import JobSpec

_OPTIONS = [
    click.option("--queue", "-q", help="Else the placement rules choose."),
    click.option("--name", help="Shown in listings."),
    click.option("--memory", "memory_mib", type=MEMORY, help="For each task, and enforced. Else its cores' share."),
    click.option("--vcores", type=float, help="For each task; 1 if not given."),
    click.option("--resource", "resources", type=AMOUNT, multiple=True, help="A named resource, for each task."),
    click.option("--count", "-n", type=int, help="Run so many tasks."),
    click.option("--array", metavar="1-100%4", help="A task for each index; after % how many may run at once."),
    click.option("--gang", is_flag=True, help="Start all tasks together, or none."),
    click.option("--after", metavar="ID", multiple=True, help="Start once this job has succeeded."),
    click.option("--time", "time_limit_s", type=DURATION, help="Each task's time limit: 90s, 15m, 1:30:00."),
    click.option("--start-within", "start_within_s", type=DURATION, help="Fail if it has not started by then."),
    click.option("--retries", type=int, help="Run a failed task again so many times."),
    click.option("--max-failures", type=int, help="Stop the job once so many tasks have failed."),
    click.option("--priority", type=int, help="Within its queue, higher starts first."),
    click.option("--env", metavar="NAME=VALUE", multiple=True, help="Beside your own environment, which tasks get."),
    click.option("--wait-for-nodes", is_flag=True, help="Accept the job though no known node could hold it."),
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="Tag its containers."),
    click.option("--job-tag", "job_tags", metavar="TAG", multiple=True, help="Tag the job, for app-tag/TAG."),
    click.option("--constraint", "constraints", metavar="EXPR", multiple=True, help="As in YARN: NOTIN,NODE,all/db"),
    click.option("--one-per-node", is_flag=True, help="No two of its tasks share a node."),
    click.option("--max-per-node", type=click.IntRange(1), metavar="N", help="Of its own tasks."),
    click.option("--max-per-rack", type=click.IntRange(1), metavar="N", help="Of its own tasks."),
    click.option("--near", metavar="ID", multiple=True, help="Only on nodes where this job runs."),
    click.option("--label", "labels", type=PAIR, multiple=True, help="Only on nodes with this label."),
    click.option("--prefer-node", "prefer_nodes", metavar="NODE", multiple=True, help="Wait a moment for it."),
    click.option("--prefer-rack", "prefer_racks", metavar="RACK", multiple=True, help="Wait a moment for it."),
    click.option("--avoid-node", "avoid_nodes", metavar="NODE", multiple=True, help="Never run there."),
    click.option("--numa", type=click.Choice(["single", "any"]), help="Bind to one NUMA node, or to the fewest."),
    click.option("--gpus", type=float, help="Whole cards, or a part of one."),
    click.option("--gpu-model", metavar="MODEL", help="Such as a100."),
    click.option("--fpgas", type=int, help="Cards for each task."),
    click.option("--fpga-type", metavar="TYPE", help="As `treadle hardware` names it."),
    click.option("--bitstream", type=click.Path(path_type=Path), help="Loaded on the cards, unless they hold it."),
    click.argument("command", nargs=-1, required=True),
]


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def job_spec(options: dict[str, Any]) -> JobSpec:
    fields = {name: value for name, value in options.items() if name in JobSpec.__struct_fields__}
    fields |= {
        "cwd": _working_directory(),
        "env": _environment(options["env"]),
        "resources": dict(options["resources"]),
        "labels": dict(options["labels"]),
        "after": job_ids(options["after"]),
        "bitstream": options["bitstream"] and _bitstream(options["bitstream"]),
        "constraint": _constraint(options),
    }
    if options["bitstream"] and options["fpgas"] is None:
        fields["fpgas"] = 1
    try:
        return msgspec.convert({name: value for name, value in fields.items() if value is not None}, JobSpec)
    except msgspec.ValidationError as error:
        raise InputError(_in_terms_of_options(str(error))) from None
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:200]!r} is not valid UTF-8") from None


def _in_terms_of_options(problem: str) -> str:
    expected, _, where = problem.partition(" - at ")
    field = where.removeprefix("`key` in ").strip("`$.").partition("[")[0]
    flag = next((p.opts[0] for p in click.get_current_context().command.params if p.name == field), field)
    if field.endswith("tags"):
        expected = "a tag is 1 to 255 characters, without spaces or any of , : ( ) / = !"
    return f"{flag}: {expected.replace('`', '').replace('Expected', 'expected')}"


def _working_directory() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None


def _environment(given: tuple[str, ...]) -> dict[str, str]:
    environment = {}
    for name, value in os.environ.items():
        if any("\ud800" <= char <= "\udfff" for char in name + value):
            note(f"the variable {name} is not valid UTF-8, and is not passed on")
        elif name:
            environment[name] = value
    for setting in given:
        name, equals, value = setting.partition("=")
        if not name or not (equals or name in environment):
            raise InputError(f"--env {setting}: write NAME=VALUE")
        environment[name] = value if equals else environment[name]
    return environment


def job_ids(given: tuple[str, ...]) -> list[str]:
    return [job_id.strip() for listed in given for job_id in listed.split(",")]


def _bitstream(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            return {"path": str(path.absolute()), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    except OSError as error:
        raise InputError(f"cannot read the bitstream {path}: {error.strerror}") from None


def _constraint(options: dict[str, Any]) -> str | None:
    """The plain options become expressions on `*`, the tag that every container has."""
    parts = list(options["constraints"])
    for part in parts:
        parse_constraint(part)
    limits = {"NODE": 1 if options["one_per_node"] else options["max_per_node"], "RACK": options["max_per_rack"]}
    # A constraint is tested before the new task is counted, hence one less.
    parts += [f"CARDINALITY,{scope},*,0,{most - 1}" for scope, most in limits.items() if most]
    parts += [f"IN,NODE,app-id/{job_id}/*" for job_id in job_ids(options["near"])]
    return f"AND({':'.join(parts)})" if len(parts) > 1 else next(iter(parts), None)
