"""`treadle up`, `down`, `manager` and `agent`."""

import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from treadle.cli.daemons.options import (
    agent_options,
    config_option,
    log_option,
    manager_options,
    personal_config,
    settings_from,
    store_option,
)
from treadle.cli.options import FILE, cluster_option, own_directory, state_directory
from treadle.client.console import note
from treadle.config.state_dir import StateDir
from treadle.model.errors import InputError, TreadleError

STOP_TIMEOUT_S = 60.0
BACKGROUND_IDLE_STOP_S = 3600.0


@click.command()
@click.option("--dir", "path", type=FILE, help="The state directory; else your own cluster's.")
@config_option
@log_option
@manager_options
@agent_options
@click.option("--paused", is_flag=True, hidden=True)
@click.option("--background", is_flag=True, hidden=True)
def up(path: Path | None, config: Path | None, paused: bool, background: bool, **options: Any) -> None:
    """Run a manager and an agent in the foreground, for your own jobs.

    Example: treadle up --dir cluster --queues fair-scheduler.xml
    """
    from treadle.client import autostart, daemon_process

    if background:
        daemon_process.reset_inherited_limits()
    from treadle.cli.daemons import process
    from treadle.config.queues.file import read_queue_file

    directory = StateDir(path) if path else own_directory(None)
    is_personal = directory.path == StateDir.personal().path
    config = config or (personal_config() if is_personal else None)
    takes_over = is_personal and not background
    with autostart.reporting_failure(directory) if takes_over else nullcontext():
        if background and settings_from(config, options).manager.idle_stop_s is None:
            options["idle_stop_s"] = BACKGROUND_IDLE_STOP_S
        settings = settings_from(config, options)
        if takes_over and settings.manager.queues and directory.is_claimed():
            read_queue_file(settings.manager.queues)  # A bad file must not stop the daemon that is running.
        with autostart.taking_over(directory) if takes_over else directory.claimed():
            if is_personal:
                directory.mark_as_this_machines()
            process.serve(directory, process.both, settings, paused)


@click.command()
@click.option("--dir", "path", type=FILE, required=True, help="The state directory. Agents join with its join.json.")
@config_option
@log_option
@store_option
@click.option("--listen", metavar="HOST", help="Where other machines reach it, over TLS; else 127.0.0.1.")
@click.option("--advertise", metavar="HOST", help="The name that they use, where --listen does not say.")
@manager_options
def manager(path: Path, config: Path | None, **options: Any) -> None:
    """Run a manager alone.

    Example: treadle manager --dir manager --queues fair-scheduler.xml
    """
    from treadle.cli.daemons import process

    settings = settings_from(config, options)
    with StateDir(path).claimed():
        process.serve(StateDir(path), process.manager_alone, settings)


@click.command()
@click.option("--dir", "path", type=FILE, required=True, help="The agent's own state directory.")
@click.option("--join", type=FILE, required=True, help="The manager's join.json.")
@config_option
@log_option
@click.option("--user-socket", type=FILE, help="Vouch for this machine's users on this socket.")
@agent_options
def agent(path: Path, join: Path, config: Path | None, **options: Any) -> None:
    """Run an agent alone.

    Example: treadle agent --dir agent1 --join manager/join.json --name n1
    """
    from treadle.cli.daemons import process

    settings = settings_from(config, options)
    with StateDir(path).claimed():
        process.serve(StateDir(path), process.agent_alone, settings, join)


@click.command()
@click.option("--dir", "path", type=FILE, help="The state directory, as for `up`.")
@cluster_option
@click.option("--kill", is_flag=True, help="Cancel the jobs that are running. Those that wait stay for the next start.")
def down(path: Path | None, cluster: str | None, kill: bool) -> None:
    """Stop what `up` started. Running tasks go on, and are taken back at the next start.

    Example: treadle down --kill
    """
    from treadle.client.api import Api
    from treadle.client.autostart import ensure_running
    from treadle.client.locate import to_directory

    directory = state_directory(path) if path else own_directory(cluster)
    if not directory.is_claimed():
        if not (kill and directory.store.exists() and directory.has_containers()):
            note(f"no cluster is running in {directory.path}")
            return
        ensure_running(directory, "--paused")  # Only an agent can take the tasks back and end them.
    if not directory.token.exists():
        raise InputError(f"{directory.path} is an agent's; stop its process with SIGTERM, and its tasks go on")
    Api(to_directory(directory)).shut_down(kill)
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while directory.is_claimed():
        if time.monotonic() > deadline:
            raise TreadleError(f"the cluster in {directory.path} was told to stop, and is still running")
        time.sleep(0.02)
