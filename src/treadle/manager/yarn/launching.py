"""From a launch context to what an agent is told."""

from typing import Final
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from treadle.cluster.job_view import ApplicationView
from treadle.hadoop.errors import Malformed
from treadle.hadoop.ids import application_text, container_text
from treadle.hadoop.messages import Message, name_of, pb
from treadle.hadoop.tokens import MASTER_TOKEN, TokenFile
from treadle.hadoop.wire import parse
from treadle.manager.agents.launches import in_image, launches
from treadle.manager.yarn.docker import DockerRequest, docker_request
from treadle.manager.yarn.gateway import Gateway
from treadle.manager.yarn.user_tokens import is_personal
from treadle.model.applications import IP_ID_VARIABLE
from treadle.model.errors import InputError
from treadle.model.jobs import Attempt
from treadle.protocol.agent import Launch
from treadle.protocol.yarn import LocalResource, YarnContext

MAX_CONTEXT_BYTES: Final = 1 << 20


def made_safe(context: Message) -> Message:
    """Spark copies its user's own token in. Left there, it would be stored, and be open to every container."""
    if context.ByteSize() > MAX_CONTEXT_BYTES:
        raise InputError(f"the launch context has {context.ByteSize():,} bytes; the limit is {MAX_CONTEXT_BYTES:,}")
    try:
        context.tokens = TokenFile.decode(context.tokens).without(is_personal).encode()
    except Malformed as error:
        raise InputError(f"the launch context's tokens cannot be read: {error}") from None
    if any("\0" in text for text in (*context.command, *(entry.key + entry.value for entry in context.environment))):
        raise InputError("a command or a variable holds a NUL character")
    docker_in(context)
    return context


def docker_in(context: Message) -> DockerRequest | None:
    return docker_request({entry.key: entry.value for entry in context.environment})


def ip_id_in(context: Message) -> str | None:
    return next((entry.value[:255] for entry in context.environment if entry.key == IP_ID_VARIABLE), None) or None


def master_launch(gateway: Gateway, run: ApplicationView, attempt: Attempt) -> Launch:
    context = parse(pb.ContainerLaunchContext, run.application.context)
    tokens = TokenFile.decode(context.tokens).without(lambda token: token.kind == MASTER_TOKEN.encode())
    tokens.tokens[b""] = gateway.master_token(run.id, attempt.turn.number)
    context.tokens = tokens.encode()
    launch = container_launch(gateway, run, attempt, context)
    for_masters = {
        "APPLICATION_WEB_PROXY_BASE": f"/proxy/{application_text(gateway.ids.application(run.id))}",
        "APP_SUBMIT_TIME_ENV": str(int(run.submission.submitted_at * 1000)),
    }
    return replace(launch, env=launch.env | for_masters)


def container_launch(gateway: Gateway, run: ApplicationView, attempt: Attempt, context: Message) -> Launch:
    yarn = YarnContext(
        application=application_text(gateway.ids.application(run.id)),
        container=container_text(gateway.container_id(attempt)),
        host=gateway.node_id(attempt.node).host,
        commands=list(context.command),
        env={entry.key: entry.value for entry in context.environment},
        resources=resources_of(gateway, context, run.submission.user),
        tokens=context.tokens,
        kerberos=gateway.kerberos is not None,
        service_data={entry.key: entry.value for entry in context.service_data},
    )
    [launch] = launches(run, [attempt], gateway.manager.settings)
    docker = docker_in(context)  # Each container names its own. The job's is its master's.
    launch = (
        in_image(launch, run.submission.spec, run.progress.digests, *docker) if docker else replace(launch, image=None)
    )
    # A queue's time limit is for the whole application, and the cluster keeps it.
    return replace(launch, size=run.size_of(attempt), time_limit_s=None, bitstream=None, yarn=yarn)


def resources_of(gateway: Gateway, context: Message, user: str) -> list[LocalResource]:
    """A node looks up what is in none of the site's mount tables in its own."""
    resources = (_resource(entry.key, entry.value) for entry in context.localResources)
    return [replace(resource, url=gateway.mounts.resolve(resource.url, user)) for resource in resources]


def _resource(link: str, resource: Message) -> LocalResource:
    url = resource.resource
    authority = f"{url.userInfo}@" * bool(url.userInfo) + url.host + f":{url.port}" * (url.port > 0)
    fields = {
        "link": link,
        "url": f"{url.scheme or 'file'}://{authority}{quote(url.file)}",
        "size": resource.size,
        "timestamp_ms": resource.timestamp,
        "kind": name_of(resource, "type").lower(),
        "visibility": name_of(resource, "visibility").lower() if resource.HasField("visibility") else "application",
        "pattern": resource.pattern,
    }
    return msgspec.convert(fields, LocalResource)
