"""The entry point. A command's module is imported only when it runs: start-up is part of every job's latency."""

import atexit
import gc
import importlib
import signal
import sys

import click

from treadle.client.signals import exit_for
from treadle.model.errors import Forbidden, InputError, TreadleError, suggestion
from treadle.model.text import printable
from treadle.model.version import __version__, build_name

SECTIONS = {
    "Run jobs": {
        "jobs.submit": ["run", "submit"],
        "jobs.step": ["step"],
        "jobs.control": ["wait", "cancel", "requeue", "hold", "release", "update", "move", "rerun"],
        "jobs.signal": ["signal"],
        "jobs.exec": ["exec", "forward"],
    },
    "See what is happening": {
        "jobs.status": ["jobs", "status", "why"],
        "jobs.tasks": ["tasks"],
        "jobs.logs": ["logs"],
        "admin.queues": ["queues"],
        "admin.nodes": ["nodes", "tags"],
        "admin.usage": ["usage"],
        "top": ["top"],
        "ui": ["ui"],
    },
    "Set up your account": {
        "admin.accounts": ["login", "logout", "whoami", "token"],
        "admin.hadoop_conf": ["hadoop-conf"],
        "admin.slurm_bin": ["slurm-bin"],
        "completion": ["completion"],
    },
    "Manage queues (administrators)": {
        "admin.check": ["check"],
        "admin.simulate": ["simulate"],
        "admin.queues": ["reload", "queue"],
    },
    "Run a cluster (administrators)": {
        "daemons.commands": ["up", "down", "manager", "agent"],
        "admin.hardware": ["hardware"],
        "admin.node": ["node"],
        "admin.window": ["window"],
        "admin.nodes": ["label"],
        "admin.authority": ["authority"],
        "admin.backup": ["backup", "restore"],
        "admin.accounts": ["audit"],
    },
}
"""The commands by who needs them, as the help lists them, and then by their module."""
MODULE_OF_COMMAND = {
    name: module for section in SECTIONS.values() for module, names in section.items() for name in names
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

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, as for a job that has failed.
            exit_for(signal.SIGINT)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULE_OF_COMMAND))
        for title, section in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for names in section.values() for name in names}
            room = formatter.width - 6 - width
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), found.get_short_help_str(room)) for name, found in commands.items() if found]
                )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(f"{__version__} ({build_name()})", message="treadle %(version)s")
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
