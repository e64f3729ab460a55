"""The file for `--config`. Its keys are the fields of `Settings`, so a new field needs nothing here.

A field's type says how it is read, and its name's ending gives the unit: `memory_mib` is written `memory = "8G"`.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from treadle.config.hadoop.site_files import is_site_file
from treadle.config.hadoop.yarn_site import SiteRefused, SiteReport, read_yarn_site
from treadle.config.settings.notices import check_mail, check_webhook
from treadle.config.settings.schema import Settings, check_declared_gpus, check_kept_per_gpu
from treadle.config.source import read_source
from treadle.config.text import is_xml
from treadle.config.toml_tree import Node, parse_toml
from treadle.config.values import parse_choice, parse_count, parse_flag, parse_number
from treadle.hadoop.principals import AuthToLocal, check_service_principal
from treadle.hadoop.resources import bound_of, parse_bound, resource_name
from treadle.model.errors import InputError, suggestion
from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES, Size, in_user_units
from treadle.model.units import missing_memory_unit, parse_duration_s, parse_memory_mib
from treadle.topology.numa import check_declared

YARN_SITE_KEY = "yarn_site"
MAX_PORT = 65535
MAX_RANGE_LENGTH = 65536

_NEVER_ZERO = re.compile(r"[\w.]+\.(max_(?!reservations)\w+|vcores|\w+_mib|(\w+_)?(timeout|interval|stop|lease)_s)")
"""Fields, by their full names, for which 0 is a mistake. Those inside a list are not among them: a NUMA node may
have no memory."""


def read_config(path: Path) -> tuple[Settings, SiteReport | None]:
    """Our TOML or a yarn-site.xml. TOML may name such a file as `yarn_site`, and then overrides it."""
    content, report = read_source(path), None
    if is_xml(path, content):
        document, report = read_yarn_site(path)
    else:
        document = parse_toml(path, content)
        if misplaced := document.table().get("queues"):
            raise misplaced.place.error('queues have a file of their own; name it under [manager], as queues = "FILE"')
        if named := document.table().pop(YARN_SITE_KEY, None):
            beneath, report = read_yarn_site(_read(named, inspect.type_info(Path), YARN_SITE_KEY))
            document = _merged(beneath, document)
    try:
        settings: Settings = _read(document, inspect.type_info(Settings), "")
    except InputError as error:
        raise (SiteRefused([str(error)], report) if report else error) from None
    return settings, report


def is_settings_file(path: Path) -> bool:
    """Whether a file is meant for `--config`, even with a table's name mistyped."""
    content = read_source(path)
    if is_xml(path, content):
        return is_site_file(path, content)
    tables = parse_toml(path, content).table()
    return any(suggestion(table, (*Settings.__struct_fields__, YARN_SITE_KEY)) for table in tables)


def missing_units(path: Path) -> list[str]:
    """Warnings for amounts of memory that are most likely GiB."""
    content = read_source(path)
    return [] if is_xml(path, content) else list(_missing_units(parse_toml(path, content), ""))


def _missing_units(node: Node, key: str) -> Iterator[str]:
    if isinstance(node.value, dict):
        for name, item in node.value.items():
            yield from () if name in ("labels", "resources") else _missing_units(item, name)
    elif isinstance(node.value, list):
        for item in node.value:
            yield from _missing_units(item, key)
    elif key.endswith("memory") and (doubt := missing_memory_unit(node.text())):
        yield str(node.place.error(doubt))


def _merged(beneath: Node, above: Node) -> Node:
    if not isinstance(beneath.value, dict) or not isinstance(above.value, dict):
        return above
    replaced = {key_of(key, ()) for key in above.value}
    kept = {key: item for key, item in beneath.value.items() if key not in replaced}
    own = {key: _merged(beneath.value.get(key, Node(None, item.place)), item) for key, item in above.value.items()}
    return Node(kept | own, above.place)


def key_of(field: str, siblings: Iterable[str]) -> str:
    """A field's name without its unit, unless that is another field's name."""
    short = re.sub(r"_(mib|s)$", "", field)
    return field if short in siblings else short


def _read(node: Node, kind: inspect.Type, name: str) -> Any:
    match kind:
        case inspect.Metadata():
            return _read(node, kind.type, name)
        case inspect.UnionType():
            return _read(node, next(each for each in kind.types if not isinstance(each, inspect.NoneType)), name)
        case inspect.StructType():
            return _struct(node, kind, name)
        case inspect.DictType():
            return {
                _read(Node(key, item.place), kind.key_type, ""): _read(item, kind.value_type, f"{name}[]")
                for key, item in node.table().items()
            }
        case inspect.VarTupleType(item_type=inspect.IntType()) if not isinstance(node.value, list):
            return _ranges(node)
        case inspect.CollectionType():
            return tuple(_read(item, kind.item_type, f"{name}[]") for item in node.items())
    text = node.text()
    with node.place.in_errors():
        if isinstance(kind, inspect.CustomType) and kind.cls is Path:
            return _path(text, node.place.path)
        return _single(text, kind, name)


def _struct(node: Node, kind: inspect.StructType, name: str) -> object:
    fields = {field.name: field for field in msgspec.structs.fields(kind.cls)}
    kinds = {field.name: field.type for field in kind.fields}
    field_of_key = {key_of(field, fields): field for field in fields}
    values = {}
    for key, item in node.table().items():
        field = key if key in fields else field_of_key.get(key)
        if field is None:
            raise _unknown(item, key, list(field_of_key))
        if field in values:
            raise item.place.error(f"{key_of(field, fields)} and {field} are one setting; give it once")
        full_name = f"{name}.{field}".lstrip(".")
        value = _size(item) if fields[field].type == Size else _read(item, kinds[field], full_name)
        try:
            values[field] = msgspec.convert(value, fields[field].type)
            _check(full_name, values[field])
        except (msgspec.ValidationError, InputError) as error:
            raise item.place.error(str(error)) from None
    if missing := [key for key, field in field_of_key.items() if fields[field].required and field not in values]:
        raise node.place.error(f"this needs {' and '.join(missing)}")
    return kind.cls(**values)


def _unknown(node: Node, key: str, known: list[str]) -> InputError:
    if homes := _tables_with(key, inspect.type_info(Settings), ""):
        return node.place.error(f"this belongs under {' or '.join(f'[{home}]' for home in homes)}")
    return node.unknown(key, known)


def _tables_with(key: str, kind: inspect.Type, name: str) -> list[str]:
    if not isinstance(kind, inspect.StructType):
        return []
    here = [name] if name and any(key in (field.name, key_of(field.name, ())) for field in kind.fields) else []
    below = (_tables_with(key, field.type, f"{name}.{field.name}".lstrip(".")) for field in kind.fields)
    return here + [table for tables in below for table in tables]


def _single(text: str, kind: inspect.Type, name: str) -> object:
    if name == "manager.webhook":
        check_webhook(text.strip())
    if name.endswith("_mib"):
        return parse_memory_mib(text)
    if name.endswith("_s"):
        seconds = parse_duration_s(text)
        return int(seconds) if isinstance(kind, inspect.IntType) and seconds == int(seconds) else seconds
    match kind:
        case inspect.BoolType():
            return parse_flag(text)
        case inspect.IntType():
            return parse_count(text)
        case inspect.FloatType():
            if (number := parse_number(text)) < 0:
                raise InputError(f"{text} is negative")
            return number
        case inspect.LiteralType():
            return parse_choice(text, [str(choice) for choice in kind.values])
    if not text.strip().isprintable():
        raise InputError(f"{text!r} has a character that cannot be printed")
    return text.strip()


def _size(node: Node) -> Size:
    """Written as in a queue file."""

    def refuse(doubt: str) -> None:
        raise InputError(doubt)

    given = {key: item.text() for key, item in node.table().items()} if isinstance(node.value, dict) else node.text()
    if given == {}:
        return {}
    with node.place.in_errors():
        bound = parse_bound(given, refuse) if isinstance(given, str) else bound_of(given.items(), refuse)
        if bound.percents or bound.gpu_models:
            raise InputError('this takes amounts, as in { memory = "8G", vcores = 2 }')
    return {name: in_user_units(name, amount) for name, amount in bound.amounts.items()}


def _path(text: str, file: Path) -> Path:
    if not text.strip() or not text.isprintable():
        raise InputError(f"{text!r} is not a path")
    try:
        return file.absolute().parent / Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"the home directory in {text!r} is not known") from None


def _ranges(node: Node) -> tuple[int, ...]:
    """`0-3,8`, as the kernel lists CPUs."""
    numbers: list[int] = []
    for part in node.text().split(","):
        ends = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?\s*", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or len(numbers) + len(span) > MAX_RANGE_LENGTH:
            raise node.place.error(f'write up to {MAX_RANGE_LENGTH} numbers, like [0, 1] or "0-3,8", not {part!r}')
        numbers += span
    return tuple(numbers)


def check_own_resources(names: Iterable[str]) -> None:
    for name in names:
        if resource_name(name) in (MEMORY, VCORES, GPUS, FPGAS):
            raise InputError(f"{name} is not a resource of your own; see [agent] and [agent.hardware]")


def _check(name: str, value: Any) -> None:
    """The checks that a field's type cannot express."""
    if value == "":
        raise InputError("this is empty; for the default, leave it out")
    if value == 0 and _NEVER_ZERO.fullmatch(name):
        raise InputError("this must be more than 0")
    if re.search(r"[._]port$", name) and value > MAX_PORT:
        raise InputError(f"a port is at most {MAX_PORT}")
    if name == "manager.yarn.rpc_protection" and not value:
        raise InputError("name at least one level")
    if name == "manager.yarn.kerberos.principal" or (name == "manager.yarn.kerberos.http_principal" and value != "*"):
        check_service_principal(value)
    if name == "manager.yarn.kerberos.auth_to_local":
        AuthToLocal(value)
    if name == "manager.mail":
        check_mail(value)
    if name == "agent.resources":
        check_own_resources(value)
    if name == "manager.keep_per_gpu":
        check_kept_per_gpu(value)
    if name == "agent.hardware.numa":
        check_declared(value)
    if name == "agent.hardware.gpus":
        check_declared_gpus(value)
    if name == "manager.upload_logs" and not re.match(r"/|[a-z][\w+.-]*://.", value):
        raise InputError("give an absolute path, or a URL such as s3://bucket/logs or hdfs://namenode/logs")
