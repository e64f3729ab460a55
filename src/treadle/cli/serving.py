"""Putting a daemon's process together: its directory, its event loop, its signals and its `ready` line."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import click
import uvloop

from treadle.agent.daemon import Agent
from treadle.config.json_file import read_json
from treadle.config.settings import Settings
from treadle.config.state_dir import StateDir, short_path
from treadle.manager.daemon import ManagerDaemon
from treadle.protocol.files import JoinFile
from treadle.protocol.tasks import first_to_end

P = ParamSpec("P")


def serve(
    directory: StateDir,
    daemon: Callable[Concatenate[StateDir, P], Coroutine[Any, Any, None]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with directory.claimed():
        uvloop.run(daemon(directory, *args, **kwargs))


async def both(directory: StateDir, settings: Settings, paused: bool) -> None:
    manager = ManagerDaemon(directory, settings.manager)
    agent = Agent(directory.agent, settings.agent, partial(_dial, directory.agent_socket), owner_only=True)

    async def run_agent() -> None:
        await manager.in_charge.wait()
        manager.term().manager.paused = paused
        await agent.run()

    _stop_on_signals(manager.stop)
    await first_to_end(manager.run(), run_agent(), _announce(manager, agent.joined, directory))


async def manager_alone(directory: StateDir, settings: Settings) -> None:
    manager = ManagerDaemon(directory, settings.manager)
    _stop_on_signals(manager.stop)
    await first_to_end(manager.run(), _announce(manager, manager.in_charge, directory))


async def agent_alone(directory: StateDir, settings: Settings, join: Path) -> None:
    socket_path = Path(read_json(join, JoinFile).socket)
    agent = Agent(directory.agent, settings.agent, partial(_dial, socket_path), owner_only=False)
    stop = asyncio.Event()

    async def announce() -> None:
        await agent.joined.wait()
        click.echo("ready: joined the cluster")
        await stop.wait()

    _stop_on_signals(stop)
    await first_to_end(agent.run(), announce(), stop.wait())


async def _announce(manager: ManagerDaemon, works: asyncio.Event, directory: StateDir) -> None:
    await works.wait()
    manager.open_to_callers.set()
    click.echo(f"ready at {manager.url}; use it with --cluster {directory.path}")
    await asyncio.Future()


async def _dial(socket_path: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    with short_path(socket_path) as name:
        return await asyncio.open_unix_connection(name)


def _stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
