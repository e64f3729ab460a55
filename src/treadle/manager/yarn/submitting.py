"""From a submission context to a job."""

import re
import time

import msgspec
from msgspec.structs import replace

from treadle.hadoop.ids import application_text
from treadle.hadoop.messages import Message
from treadle.hadoop.translate import labels_from, size_from
from treadle.manager.service.caller import Caller
from treadle.manager.service.submitting import submit_application
from treadle.manager.yarn.gateway import Gateway
from treadle.manager.yarn.launching import docker_in, ip_id_in, made_safe, resources_of
from treadle.model.applications import Application
from treadle.model.constraints import NAME_PATTERN
from treadle.model.errors import InputError, NotFound, Refused
from treadle.model.job_spec import Bitstream, JobSpec
from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES, Resources, Size, describe_amount
from treadle.model.units import MAX_DURATION_S


async def submit(gateway: Gateway, caller: Caller, context: Message, token_id: str | None) -> None:
    """A repeat brings its tokens again, since a manager may have stored the job and died before it held them."""
    job_id, keeper = gateway.ids.job_of(context.application_id) or "", gateway.job_tokens
    run = gateway.run_of(job_id)
    is_own = gateway.manager.job_ids.is_reserved(job_id, caller.who.user) or (
        run and run.submission.user == caller.who.user
    )
    expiries = await keeper.check(job_id, made_safe(context.am_container_spec).tokens) if keeper and is_own else {}
    await _submit(gateway, caller, context, token_id)
    if keeper:
        await keeper.hold(job_id, expiries, context.cancel_tokens_when_complete)


async def _submit(gateway: Gateway, caller: Caller, context: Message, token_id: str | None) -> None:
    """A repeat succeeds quietly: a client that got no answer sends it again."""
    manager, who, job_id = gateway.manager, caller.who, gateway.ids.job_of(context.application_id) or ""
    if not manager.job_ids.is_reserved(job_id, who.user):
        try:
            if (await manager.job(job_id))[0].user == who.user:
                return await manager.committed()
        except NotFound:
            pass
        raise Refused(f"{application_text(context.application_id)} was not issued to {who.user}; ask for a new id")
    resources_of(gateway, context.am_container_spec, who.user)  # Refused now, since its launch has no caller to tell.
    most = manager.settings.yarn.max_master_attempts
    application = Application(
        kind=context.applicationType[:20],
        max_attempts=min(context.maxAppAttempts, most) if context.maxAppAttempts > 0 else most,
        unmanaged=context.unmanaged_am,
        keeps_containers=context.keep_containers_across_application_attempts,
        tags=tuple(tag[:255] for tag in context.applicationTags[:64]),
        context=made_safe(context.am_container_spec).SerializeToString(),
        failure_window_s=max(0, context.attempt_failures_validity_interval) / 1000 or None,
    )
    spec, ip_id = _spec(gateway, context, application), ip_id_in(context.am_container_spec)
    if spec.fpgas and ip_id and (sha256 := gateway.view.known_bitstream(ip_id)):
        spec = replace(spec, bitstream=Bitstream(ip_id, sha256))
    lifetimes_s = [min(each.timeout, MAX_DURATION_S) for each in context.application_timeouts if each.timeout > 0]
    ends_at = time.time() + lifetimes_s[-1] if lifetimes_s else None
    return await submit_application(caller, job_id, spec, application, ends_at=ends_at, ip_id=ip_id, token_id=token_id)


def _spec(gateway: Gateway, context: Message, application: Application) -> JobSpec:
    request = next((request for request in context.am_container_resource_request if request.resource_name == "*"), None)
    size: Size = size_from(request.capability if request else context.resource, gateway.units)
    if application.unmanaged:
        size = {MEMORY: 1, VCORES: 0.001}
    for name, most in gateway.max_container.items():
        if (asked := Resources.from_size(size).get(name)) > most:
            wanted, allowed = describe_amount(name, asked), describe_amount(name, most)
            raise Refused(f"its master asks for {wanted}, and the largest container may have {allowed}")
    fields: dict[str, object] = {
        "command": [application.kind or "YARN"],
        "name": context.application_name[:255] or None,
        "queue": context.queue or None,
        "priority": context.priority.priority,
        "labels": labels_from((request and request.node_label_expression) or context.node_label_expression),
        "job_tags": [tag for tag in application.tags if re.fullmatch(NAME_PATTERN, tag)],
        **{name: size.pop(name) for name in (MEMORY, VCORES, GPUS, FPGAS) if name in size},
        "resources": size,
    }
    if docker := docker_in(context.am_container_spec):
        fields |= docker._asdict()
    try:
        return msgspec.convert(fields, JobSpec)
    except msgspec.ValidationError as error:
        raise InputError(f"the application cannot be taken: {error}") from None
