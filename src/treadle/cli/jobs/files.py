"""The files that describe a job: a list of values for `--each`, and a job file in TOML."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treadle.client.console import note
from treadle.client.spec_builder import absolute_mount
from treadle.config.source import read_source
from treadle.model.errors import InputError, os_errors_as
from treadle.model.images import is_path
from treadle.model.job_spec import OPTIONS
from treadle.protocol.api import MAX_BODY_BYTES

if TYPE_CHECKING:
    from treadle.config.toml_tree import Node


def read_list(name: str) -> list[str]:
    """A value for each line that is not blank. Spaces are part of a value, since file names may have them."""
    from treadle.config.text import decode_text

    with os_errors_as(f"cannot read the list {name}"), click.open_file(name, "rb") as file:
        content = file.read(MAX_BODY_BYTES + 1)
    if len(content) > MAX_BODY_BYTES:
        raise InputError(f"the list {name} is over {MAX_BODY_BYTES >> 20} MiB")
    try:
        text = decode_text(content)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8; save the list as UTF-8") from None
    values = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
    if not values:
        raise InputError(f"the list {name} is empty")
    if padded := next((value for value in values if value != value.strip()), None):
        note(f"the list {name} has values that start or end with a space, such as {padded!r}; the spaces are kept")
    return values


def read_job_file(path: Path, context: click.Context) -> dict[str, Any]:
    """Its keys are the command's own options, and each value is read as that option's would be."""
    from treadle.config.toml_tree import parse_toml

    parameters = {
        key: parameter
        for parameter in context.command.params
        for key in (
            parameter.name or "",
            *(flag.lstrip("-").replace("-", "_") for flag in parameter.opts if len(flag) > 2),
        )
        if parameter.name in (*OPTIONS, "command")
    }
    content = read_source(path)
    if content.startswith(b"#!") and path.suffix != ".toml" and b"treadle" not in content.partition(b"\n")[0]:
        raise InputError(
            f"{path} is a script, and --file takes options in TOML; to run it, end with: -- {path.absolute()}"
        )
    values: dict[str, Any] = {}
    for key, node in parse_toml(path, content).table().items():
        parameter = parameters.get(key.replace("-", "_"))
        if parameter is None or parameter.name is None:
            raise node.unknown(key, parameters)
        if parameter.name in values:
            raise node.place.error(f"{parameter.name} is given twice")
        values[parameter.name] = _value(node, parameter, context)
    return values


def _value(node: "Node", parameter: click.Parameter, context: click.Context) -> object:
    if parameter.name not in OPTIONS:  # The command.
        return [word.text() for word in node.items()] if isinstance(node.value, list) else ["sh", "-c", node.text()]
    match OPTIONS[parameter.name][1].kind:
        case "values" if isinstance(node.value, list):
            return [value.text() for value in node.items()]
        case "values" | "directory" | "file":
            return str(node.place.path.parent / Path(node.text()).expanduser())
        case "image" if is_path(node.text()):
            return str((node.place.path.parent / Path(node.text()).expanduser()).absolute())
        case "mounts":
            mounts = node.items() if isinstance(node.value, list) else [node]
            return [absolute_mount(mount.text(), node.place.path.parent) for mount in mounts]
        case "grid":
            return [
                (name, [value.text() for value in axis.items()] if isinstance(axis.value, list) else axis.text())
                for name, axis in node.table().items()
            ]
    texts: str | list[str]
    if not parameter.multiple:
        texts = node.text()
    elif isinstance(node.value, dict):
        texts = [f"{key}={value.text()}" for key, value in node.table().items()]
    else:
        texts = [item.text() for item in (node.items() if isinstance(node.value, list) else [node])]
    try:
        return parameter.type_cast_value(context, texts)
    except click.BadParameter as error:
        raise node.place.error(error.message) from None
