"""The options of `run` and `submit`, and the job that they describe."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final

import click

from treadle.cli.jobs.files import read_job_file, read_list
from treadle.cli.options import AMOUNT, DURATION, FILE, MEMORY, PAIR, TIME_LIMIT, Command, all_of
from treadle.client.console import note
from treadle.client.environment import undo_locale_coercion
from treadle.client.slips import likely_slips
from treadle.client.spec_builder import BadOption, build_spec
from treadle.model.errors import InputError
from treadle.model.job_spec import OPTIONS, JobSpec
from treadle.model.options import Kind, Option

TYPED = click.core.ParameterSource.COMMANDLINE


class _Once(click.Option):
    """Refuses a second value. Click would keep the last, where the user may have meant both."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append", nargs=1)

    def consume_value(self, ctx: click.Context, opts: Mapping[str, Any]) -> tuple[Any, Any]:
        values = opts.get(self.name or "")
        if not isinstance(values, list):
            return super().consume_value(ctx, opts)
        if len(set(values)) > 1:
            raise click.BadParameter("it is given twice, and takes only one value", ctx, self)
        return super().consume_value(ctx, {self.name or "": values[0]})


_CLICK_OF_KIND: Final[dict[Kind, dict[str, Any]]] = {
    "flag": {"is_flag": True},
    "int": {"type": int},
    "positive": {"type": click.IntRange(1)},
    "number": {"type": float},
    "memory": {"type": MEMORY},
    "duration": {"type": DURATION},
    "time_limit": {"type": TIME_LIMIT},
    "names": {"multiple": True},
    "job_ids": {"multiple": True},
    "words": {"multiple": True},
    "labels": {"type": PAIR, "multiple": True},
    "amounts": {"type": AMOUNT, "multiple": True},
    "variables": {"multiple": True},
    "grid": {"type": PAIR, "multiple": True},
    "file": {"type": FILE},
    "mounts": {"multiple": True},
}
"""The other kinds are one piece of text."""


def _click_option(keyword: str, option: Option) -> Callable[[Command], Command]:
    kind = option.kind
    reading = {"type": click.Choice(kind)} if isinstance(kind, tuple) else _CLICK_OF_KIND.get(kind, {})
    cls = _Once if option.once else click.Option
    return click.option(*option.flags.split(), keyword, cls=cls, help=option.help, metavar=option.metavar, **reading)


def options_for(keywords: Iterable[str]) -> Callable[[Command], Command]:
    return all_of(*(_click_option(keyword, OPTIONS[keyword][1]) for keyword in keywords))


job_options = all_of(
    click.option("--file", "-f", cls=_Once, type=FILE, help="A job file: these options in TOML."),
    options_for(keyword for keyword, (_, option) in OPTIONS.items() if option.flags.startswith("-")),
    click.argument("command", nargs=-1),
)


def job_spec(options: dict[str, Any]) -> JobSpec:
    """The command line overrides the job file."""
    context = click.get_current_context()
    if file := options.pop("file"):
        in_file = read_job_file(file, context)
        options |= {
            name: value
            for name, value in in_file.items()
            if context.get_parameter_source(name) is not TYPED or options[name] == ()
        }
        options["env"] = (*in_file.get("env", ()), *context.params["env"])
    if not (command := options.pop("command")):
        raise click.UsageError("Give a command after --, or a job file with --file.")
    return spec_from(command, options)


def spec_from(command: Sequence[str], options: dict[str, Any]) -> JobSpec:
    undo_locale_coercion()
    try:
        spec = build_spec(command, {name: _as_in_python(value, OPTIONS[name][1]) for name, value in options.items()})
    except BadOption as error:
        flag = OPTIONS[error.option][1].flags.split()[0] if error.option in OPTIONS else error.option
        raise InputError(f"{flag}: {error.problem}") from None
    for slip in likely_slips(spec):
        note(slip)
    return spec


def _as_in_python(value: Any, option: Option) -> object:
    match option.kind:
        case "grid":
            if name := _repeated_name(value):
                raise InputError(f"--grid names {name} twice; give its values together, as in {name}=a,b")
            return dict(value)
        case "labels" | "amounts":
            if name := _repeated_name(dict.fromkeys(value)):
                raise InputError(f"{option.flags} gives {name} two values, and a task can have only one")
            return dict(value)
        case "variables":
            return dict(map(_variable, value))
        case "values" if isinstance(value, str):
            return read_list(value)
    return value


def _repeated_name(pairs: Iterable[tuple[str, object]]) -> str | None:
    return next((name for name, count in Counter(name for name, _ in pairs).items() if count > 1), None)


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not name or not (equals or name in os.environ):
        raise InputError(f"--env {setting}: write NAME=VALUE")
    return name, value if equals else os.environ[name]
