"""The entry point. A command's module is imported only when it runs: start-up is part of every job's latency."""

import atexit
import gc
import importlib
import sys

import click

from treadle.cli.output import printable
from treadle.model.errors import Forbidden, InputError, TreadleError, suggestion
from treadle.model.version import __version__, build_name

MODULE_OF_COMMAND = {
    "run": "submitting",
    "submit": "submitting",
    "wait": "controlling",
    "cancel": "controlling",
    "move": "controlling",
    "hold": "controlling",
    "release": "controlling",
    "update": "controlling",
    "rerun": "controlling",
    "exec": "entering",
    "forward": "entering",
    "logs": "logs",
    "status": "jobs",
    "why": "jobs",
    "jobs": "jobs",
    "top": "terminal",
    "ui": "ui",
    "queues": "queues",
    "queue": "queues",
    "reload": "queues",
    "nodes": "nodes",
    "label": "nodes",
    "tags": "nodes",
    "node": "node",
    "usage": "usage",
    "up": "daemons",
    "down": "daemons",
    "manager": "daemons",
    "agent": "daemons",
    "backup": "backup",
    "restore": "backup",
    "login": "people",
    "logout": "people",
    "whoami": "people",
    "token": "people",
    "audit": "people",
    "hadoop-conf": "hadoop_conf",
    "check": "check",
    "hardware": "hardware",
    "simulate": "simulate",
    "completion": "terminal",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULE_OF_COMMAND:
            if not ctx.resilient_parsing and (hint := suggestion(cmd_name, MODULE_OF_COMMAND)):
                raise InputError(f"there is no command {cmd_name!r}{hint}")
            return None
        command: click.Command = getattr(
            importlib.import_module(f"treadle.cli.{MODULE_OF_COMMAND[cmd_name]}"), cmd_name.replace("-", "_")
        )
        return command


def show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        click.echo(f"treadle {__version__} ({build_name()})")
        ctx.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_version,
    help="Show the version and exit.",
)
@click.option("--cluster", metavar="DIR|URL", help="The cluster to talk to; each command takes this too.")
def treadle(cluster: str | None) -> None:
    """Share machines fairly.

    Example: treadle run -- echo hello
    """


def main() -> None:
    # A command makes next to no garbage, and the collector's walks at its start and end take a tenth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        treadle(prog_name="treadle")
    except TreadleError as error:
        click.echo("treadle: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
        sys.exit(2 if isinstance(error, InputError | Forbidden) else 1)
    except MemoryError:
        sys.exit("treadle: out of memory")
