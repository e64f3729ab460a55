"""From a request to the job that holds its allocation."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from treadle.client.api import Api
from treadle.model.errors import InputError, Refused
from treadle.model.job_spec import JobSpec
from treadle.slurm.errors import complain
from treadle.slurm.partitions import Partitions
from treadle.slurm.submit import features, variables
from treadle.slurm.submit.dependencies import dependencies
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.queues import queue_for
from treadle.slurm.submit.shapes import gpu_model, named_nodes, shapes
from treadle.slurm.submit.values import OCCASIONS_OF_MAIL_TYPE, Cards

Build = Callable[[dict[str, str], dict[str, Any]], JobSpec]
"""Makes a spec from Slurm's variables and the fields that describe the allocation."""


def note(request: Request, message: object, level: str = "warning") -> None:
    if not request.quiet:
        complain(request.command, message, level)


def job_for(api: Api, request: Request, build: Build) -> JobSpec:
    """The first partition named that takes it, on the fewest nodes that can hold it."""
    refusal = None
    choices = list(_choices(api, request))
    for own, fields in choices:
        spec = build(own, fields)
        try:
            if len(choices) > 1:
                api.dry_run(spec)
        except Refused as error:
            refusal = refusal or error
        else:
            _note_unused_names(request, spec.queue or "")
            _note_unsent_mail(request)
            return spec
    assert refusal
    raise _in_slurms_words(refusal)


def submit(api: Api, request: Request, spec: JobSpec) -> str:
    try:
        return api.submit(spec, lambda notice: note(request, notice))
    except Refused as error:
        raise _in_slurms_words(error) from None


def test(api: Api, request: Request, spec: JobSpec) -> int:
    try:
        answer = api.dry_run(spec)
    except Refused as error:
        raise _in_slurms_words(error) from None
    when = f"wait: {answer.why.message}" if answer.why else "start at once"
    complain(request.command, f"in {answer.queue} the job would {when}", "test")
    return 0


def _in_slurms_words(error: Refused) -> Refused:
    return Refused(str(error).partition("; use --wait-for-nodes")[0].replace("--queue", "--partition"))


def _choices(api: Api, request: Request) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    possible, partitions = shapes(request), Partitions(api)
    common = _terms(api, request) | _places(api, request) | _named_resources(request)
    for partition in request.partition.split(",") if request.partition else [None]:
        queue = queue_for(partitions, partition, request.account, request.qos)
        name = partitions.name_of(queue or partitions.default or "")
        for shape in possible:
            yield variables.requested(request, name, shape.ranks), common | shape._asdict() | {"queue": queue}


def _terms(api: Api, request: Request) -> dict[str, Any]:
    depends, singleton = dependencies(api, request.dependency or "")
    return {
        "comment": request.comment,
        "priority": (request.priority or 0) - (request.nice or 0),
        "time_limit_s": request.time or None,
        "warning": request.signal,
        "begin_s": request.begin if (request.begin or 0) > time.time() else None,
        "start_within_s": _start_within_s(request),
        "hold": request.hold,
        "notify": sorted({each for kind in request.mail_type or () for each in OCCASIONS_OF_MAIL_TYPE.get(kind, ())}),
        "depends": depends,
        "singleton": singleton,
    }


def _start_within_s(request: Request) -> float | None:
    if request.deadline is None:
        return request.immediate
    if not request.time or (left_s := request.deadline - request.time - time.time()) <= 0:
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
