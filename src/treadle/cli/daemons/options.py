"""The options of `up`, `manager` and `agent`. They override the `--config` file."""

from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import Struct
from msgspec.structs import replace

from treadle.cli.options import AMOUNT, DURATION, FILE, MEMORY, PAIR, all_of
from treadle.client.console import note
from treadle.config.settings.schema import Settings, check_dedicated
from treadle.config.state_dir import config_home
from treadle.model.errors import InputError

S = TypeVar("S", bound=Struct)


config_option = click.option("--config", type=FILE, help="A TOML file, which can set every option, or a yarn-site.xml.")
log_option = click.option(
    "--log-format", "format", type=click.Choice(["text", "json"]), help="Of its log, on standard error; else text."
)
store_option = click.option(
    "--store", metavar="URL", envvar="TREADLE_STORE", help="postgresql://...; or set TREADLE_STORE. ~/.pgpass is read."
)
manager_options = all_of(
    click.option("--queues", type=FILE, help="A queue file, in TOML or YARN's XML. Changes apply while running."),
    click.option("--preemption/--no-preemption", default=None, help="Take room back for starved queues."),
    click.option("--yarn/--no-yarn", "serve_yarn", default=None, help="Serve Spark and YARN's other clients."),
    click.option("--port", type=click.IntRange(0, 65535), help="For HTTP; 0 picks a free one."),
    click.option("--idle-stop", "idle_stop_s", type=DURATION, help="Stop after so long with no job and no request."),
)
agent_options = all_of(
    click.option("--name", help="The node's name; else the machine's."),
    click.option("--rack", help="The node's rack."),
    click.option("--memory", "memory_mib", type=MEMORY, help="To offer; else the machine's, less headroom."),
    click.option("--vcores", type=click.IntRange(1, 1_000_000), help="To offer; else the machine's."),
    click.option("--resource", "resources", type=AMOUNT, multiple=True, help="A named resource to offer."),
    click.option("--label", "labels", type=PAIR, multiple=True, help="A label of the node."),
    click.option("--dedicated", metavar="KEY", multiple=True, help="Take only tasks that ask for this label."),
    click.option("--fpgas", metavar="SPEC", help="Declare cards, as in YARN: acl0/243:0,acl1/244:1"),
)


def settings_from(config: Path | None, options: dict[str, Any]) -> Settings:
    from treadle.config.settings.file import check_own_resources, read_config

    if options.get("memory_mib") == 0:
        raise InputError("--memory must be above 0")
    check_own_resources(dict(options.get("resources", ())))
    settings, site = read_config(config) if config else (Settings(), None)
    for warning in site.warnings if site else ():
        note(f"warning: {warning}")
    agent = replace(_overridden(settings.agent, options), hardware=_overridden(settings.agent.hardware, options))
    check_dedicated(agent.dedicated, agent.labels)
    manager = _overridden(settings.manager, options)
    log = _overridden(settings.log, options)
    return Settings(replace(manager, queues=manager.queues and manager.queues.absolute()), agent, log)


def personal_config() -> Path | None:
    path = config_home() / "config.toml"
    return path if path.exists() else None


def _overridden(settings: S, options: dict[str, Any]) -> S:
    given = {
        name: value for name, value in options.items() if name in settings.__struct_fields__ and value not in (None, ())
    }
    merged = {name: _merged(getattr(settings, name), more) for name, more in given.items() if isinstance(more, tuple)}
    return replace(settings, **given | merged)


def _merged(configured: dict[str, object] | tuple[str, ...], more: tuple[Any, ...]) -> object:
    """An option that may be repeated adds to what the file has."""
    return configured | dict(more) if isinstance(configured, dict) else tuple(dict.fromkeys(configured + more))
