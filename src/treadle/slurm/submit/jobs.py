"""From a request to the job that holds its allocation."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.model.errors import InputError, Refused
from treadle.model.job_spec import JobSpec
from treadle.model.reports import LeafReport
from treadle.model.units import MAX_DURATION_S
from treadle.protocol.api import DryRun
from treadle.slurm.errors import complain
from treadle.slurm.partitions import Partitions
from treadle.slurm.submit import features, variables
from treadle.slurm.submit.dependencies import dependencies
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.queues import queue_for
from treadle.slurm.submit.shapes import gpu_model, named_nodes, shapes
from treadle.slurm.values import OCCASIONS_OF_MAIL_TYPE, Cards

Build = Callable[[dict[str, str], dict[str, Any]], JobSpec]
"""Makes a spec from Slurm's variables and the fields that describe the allocation."""


def note(request: Request, message: object, level: str = "warning") -> None:
    if not request.quiet:
        complain(request.command, message, level)


def job_for(api: Api, request: Request, build: Build) -> JobSpec:
    """The first partition named that takes it, on the fewest nodes that can hold it."""
    choices = [partial(build, own, fields) for own, fields in _choices(api, request)]
    spec = choices[0]() if len(choices) == 1 else _first_that_fits(api, choices)
    _note_unused_names(request, spec.queue or "")
    _note_unsent_mail(request)
    return spec


def _first_that_fits(api: Api, choices: Iterable[Callable[[], JobSpec]]) -> JobSpec:
    """A cluster may be set to take a job that no node can hold. Such a one is the last resort."""
    refusals, stuck = [], None
    for choice in choices:
        try:
            spec = choice()
            why = api.dry_run(replace(spec, hold=False, depends=(), singleton=False, begin_s=None)).why
        except Refused as error:
            refusals.append(error)
            continue
        if why is None or why.waiting_helps:
            return spec
        stuck = stuck or spec
    if stuck is None:
        raise _in_slurms_words(refusals[0])
    return stuck


def submit(api: Api, request: Request, spec: JobSpec) -> str:
    try:
        return api.submit(spec, lambda notice: note(request, notice))
    except Refused as error:
        raise _in_slurms_words(error) from None


def dry_run(api: Api, spec: JobSpec) -> DryRun:
    try:
        return api.dry_run(spec)
    except Refused as error:
        raise _in_slurms_words(error) from None


def test(api: Api, request: Request, spec: JobSpec) -> int:
    answer = dry_run(api, spec)
    when = f"wait: {answer.why.message}" if answer.why else "start at once"
    complain(request.command, f"in {answer.queue} the job would {when}", "test")
    return 0


def _in_slurms_words(error: Refused) -> Refused:
    return Refused(re.split(r"(?:; | \()use --wait-for-nodes", str(error))[0].replace("--queue", "--partition"))


def _choices(api: Api, request: Request) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    possible, partitions = shapes(request), Partitions(api)
    common = _terms(api, request) | _places(api, request) | _named_resources(request)
    for partition in request.partition.split(",") if request.partition else [None]:
        queue = queue_for(partitions, partition, request.account, request.qos)
        path = queue or partitions.default or ""
        name = partitions.name_of(path)
        common |= {"queue": queue, "time_limit_s": _time_limit_s(request, partitions.leaves.get(path))}
        for shape in possible:
            yield variables.requested(request, name, shape.ranks), common | shape._asdict()


def _terms(api: Api, request: Request) -> dict[str, Any]:
    depends, singleton = dependencies(api, request.dependency or "")
    return {
        "comment": request.comment,
        "priority": (request.priority or 0) - (request.nice or 0),
        "warning": request.signal,
        "begin_s": request.begin if (request.begin or 0) > time.time() else None,
        "start_within_s": _start_within_s(request),
        "hold": request.hold,
        "notify": sorted({each for kind in request.mail_type or () for each in OCCASIONS_OF_MAIL_TYPE.get(kind, ())}),
        "depends": depends,
        "singleton": singleton,
    }


def _time_limit_s(request: Request, leaf: LeafReport | None) -> float | None:
    """`--time=0` asks for all the time there is, and not for the queue's default."""
    if request.time == 0 and leaf and leaf.default_run_time_s:
        return leaf.max_run_time_s or MAX_DURATION_S
    return request.time or None


def _start_within_s(request: Request) -> float | None:
    """It counts from the time at which the job may begin."""
    if request.immediate and (request.begin or request.hold):
        raise InputError("--immediate goes with neither --begin nor --hold")
    if request.deadline is None:
        return request.immediate
    if not request.time or (left_s := request.deadline - request.time - max(time.time(), request.begin or 0)) <= 0:
        raise InputError("--deadline needs a --time that is short enough to end by then")
    return min(left_s, request.immediate or left_s)


def _places(api: Api, request: Request) -> dict[str, Any]:
    nodes = named_nodes(request)
    if both := set(nodes).intersection(request.exclude or ()):
        raise InputError(f"{min(both)} is both in --nodelist and in --exclude")
    fields: dict[str, Any] = {"on_nodes": nodes, "avoid_nodes": request.exclude}
    if request.constraint:
        labels = {name: node.labels for name, node in api.nodes().nodes.items() if not nodes or name in nodes}
        wanted = features.wanted(request.constraint, labels)
        fields |= {"labels": wanted.labels, "on_nodes": nodes if wanted.is_all_in_labels else wanted.nodes}
        fields["same"] = wanted.same
    # A job that has all of a node's memory leaves nothing there that another could use.
    return fields | {"exclusive": bool(request.exclusive) or request.mem == 0}


def _named_resources(request: Request) -> dict[str, Any]:
    named = request.gres or {}
    fpgas = named.get("fpga", Cards(0))
    others = {name: amount.number for name, amount in named.items() if name not in ("gpu", "fpga")}
    return {"gpu_model": gpu_model(request), "fpgas": fpgas.number, "fpga_type": fpgas.model, "resources": others}


def _note_unused_names(request: Request, queue: str) -> None:
    for option, name, usual in (("account", request.account, "root"), ("qos", request.qos, "normal")):
        if name and name not in (usual, *queue.split(".")):
            note(request, f"--{option}={name} names no queue that this job could go to, so it has no effect")


def _note_unsent_mail(request: Request) -> None:
    if unsent := [kind for kind in request.mail_type or () if kind not in OCCASIONS_OF_MAIL_TYPE]:
        note(request, f"--mail-type={','.join(unsent)} has no effect: mail tells of a whole job's start and end")
    if request.mail_type and request.mail_user:
        note(request, "--mail-user has no effect: mail goes to your own address at this site")
