"""The REST API's form of a submission, and the context that RPC would have carried for it."""

from typing import Annotated, Generic, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, field

from treadle.hadoop.errors import Malformed
from treadle.hadoop.ids import parse_application
from treadle.hadoop.messages import Message, pb
from treadle.hadoop.tokens import Token, TokenFile, decode_base64
from treadle.hadoop.translate import JAVA_INT_MAX
from treadle.model.errors import InputError

T = TypeVar("T")
Int = Annotated[int, Meta(ge=-JAVA_INT_MAX, le=JAVA_INT_MAX)]
Long = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class Entry(Struct, Generic[T]):
    key: str
    value: T


class Map(Struct, Generic[T], forbid_unknown_fields=True):
    """Hadoop's JSON comes from XML, so a list of one may be written as that one."""

    entry: list[Entry[T]] | Entry[T] = []

    def items(self) -> list[tuple[str, T]]:
        return [(entry.key, entry.value) for entry in _as_list(self.entry)]


class LocalResource(Struct):
    resource: str
    size: Long
    timestamp: Long
    type: Literal["ARCHIVE", "FILE", "PATTERN"] = "FILE"
    visibility: Literal["PUBLIC", "PRIVATE", "APPLICATION"] = "APPLICATION"
    pattern: str = ""


class Commands(Struct, forbid_unknown_fields=True):
    command: list[str] | str = []


class Credentials(Struct):
    tokens: Map[str] | None = None
    secrets: Map[str] | None = None


class LaunchContext(Struct, rename="kebab"):
    local_resources: Map[LocalResource] | None = None
    environment: Map[str] | None = None
    commands: Commands | None = None
    service_data: Map[str] | None = None
    credentials: Credentials | None = None


class Amount(Struct):
    name: str
    value: Long


class Amounts(Struct, rename="camel"):
    resource_information: list[Amount] | Amount = []


class Resource(Struct, rename="camel"):
    memory: Long = 0
    v_cores: Int = 0
    resource_informations: Amounts | None = None


class Tags(Struct):
    tag: list[str] | str = []


class Submission(Struct, rename="kebab"):
    application_id: str
    application_name: str = ""
    application_type: str = "YARN"
    application_tags: Tags | None = None
    queue: str = "default"
    priority: Int = 0
    am_container_spec: LaunchContext | None = None
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    max_app_attempts: Int = 0
    attempt_failures_validity_interval: Long = 0
    resource: Resource | None = None
    keep_containers_across_application_attempts: bool = False
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""
    reservation_id: str = ""


def context_of(body: Submission) -> Message:
    if body.reservation_id:
        raise InputError("Treadle does not serve YARN's reservations; leave reservation-id out")
    spec, resource = body.am_container_spec or LaunchContext(), body.resource or Resource()
    if not body.unmanaged and not (spec.commands and spec.commands.command):
        raise InputError("am-container-spec needs commands")
    named = _as_list(resource.resource_informations.resource_information) if resource.resource_informations else []
    amounts = {amount.name: amount.value for amount in named}
    try:
        return pb.ApplicationSubmissionContext(
            application_id=parse_application(body.application_id),
            application_name=body.application_name,
            applicationType=body.application_type,
            applicationTags=_as_list(body.application_tags.tag) if body.application_tags else [],
            queue=body.queue,
            priority={"priority": body.priority},
            am_container_spec=_launch_context(spec),
            unmanaged_am=body.unmanaged,
            maxAppAttempts=body.max_app_attempts,
            attempt_failures_validity_interval=body.attempt_failures_validity_interval,
            resource=pb.Resource(
                memory=amounts.pop("memory-mb", resource.memory),
                virtual_cores=amounts.pop("vcores", resource.v_cores),
                resource_value_map=[{"key": name, "value": value} for name, value in amounts.items()],
            ),
            keep_containers_across_application_attempts=body.keep_containers_across_application_attempts,
            node_label_expression=body.am_container_node_label_expression or body.app_node_label_expression,
        )
    except (ValueError, Malformed) as error:
        raise InputError(f"a number, a URL, a token or base64 in the submission cannot be read: {error}") from None


def _launch_context(spec: LaunchContext) -> Message:
    credentials = spec.credentials or Credentials()
    tokens = TokenFile(
        {alias.encode(): Token.from_text(text) for alias, text in _items(credentials.tokens)},
        {alias.encode(): decode_base64(text) for alias, text in _items(credentials.secrets)},
    )
    return pb.ContainerLaunchContext(
        localResources=[{"key": link, "value": _resource(each)} for link, each in _items(spec.local_resources)],
        environment=[{"key": name, "value": value} for name, value in _items(spec.environment)],
        service_data=[{"key": name, "value": decode_base64(text)} for name, text in _items(spec.service_data)],
        command=_as_list(spec.commands.command) if spec.commands else [],
        tokens=tokens.encode(),
    )


def _resource(given: LocalResource) -> Message:
    url = urlsplit(given.resource)
    user, _, place = url.netloc.rpartition("@")
    host = place.rpartition(":")[0] if url.port is not None else place
    return pb.LocalResource(
        resource=pb.URL(scheme=url.scheme, userInfo=user, host=host, port=url.port, file=unquote(url.path)),
        size=given.size,
        timestamp=given.timestamp,
        type=given.type,
        visibility=given.visibility,
        pattern=given.pattern,
    )


def _items(entries: Map[T] | None) -> list[tuple[str, T]]:
    return entries.items() if entries else []


def _as_list(one_or_many: list[T] | T) -> list[T]:
    return one_or_many if isinstance(one_or_many, list) else [one_or_many]
