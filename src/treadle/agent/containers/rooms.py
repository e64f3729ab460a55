"""An allocation on one node: its own container, the *host*, and the ranks of its steps, the *guests*.

Each has its own cgroup, so that it is counted and killed alone, and all of those lie in one that has the limits.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from treadle.agent.containers.container import Container
from treadle.agent.isolation.cgroups import AnyCgroup, Limits
from treadle.model.containers import Cause, Outcome, Usage
from treadle.model.errors import TreadleError
from treadle.protocol.agent import Launch, Stop

HOSTS_OWN: Final = "command"
_OVER: Final = "its allocation has ended"
_POLL_S: Final = 0.01


def room_of(host: Container) -> AnyCgroup | None:
    return host.accepted.cgroup.parent() if host.accepted.cgroup else None


def open_room(host: Container, limits: Limits) -> None:
    """If it cannot be made, nor can those within it, and their supervisors say so."""
    if room := room_of(host):
        with suppress(OSError):
            room.create(replace(limits, denied_devices=()))
            room.open_to_children()


def host_of(guest: Launch, live: Mapping[str, Container]) -> Container:
    if (host := live.get(guest.within or "")) is None or host.is_closing:
        raise TreadleError(_OVER)
    return host


async def until_ready(host: Container) -> None:
    """A guest that is left waiting is stopped when the room closes."""
    while not host.started():
        await asyncio.sleep(_POLL_S)


async def close_room(
    host: Container, outcome: Outcome, live: Mapping[str, Container], order: Callable[[Stop], None]
) -> Outcome:
    """The manager gives the room away when it hears of the host's end, so that waits for the guests'."""
    host.is_closing, name = True, host.launch.container
    guests = [guest.launch.container for guest in live.values() if guest.launch.within == name]
    cause = Cause.CANCELLED if outcome.cause in (Cause.EXITED, Cause.NEVER_STARTED) else outcome.cause
    grace_s = host.grace_s()
    for guest in guests:
        order(Stop(guest, cause, _OVER, grace_s))
    while any(guest in live for guest in guests):
        await asyncio.sleep(_POLL_S)
    usage, is_peak_exact = added(outcome.usage, host.used_by_guests), False
    if room := room_of(host):
        counted = room.usage(in_use=False)
        usage = Usage(round(counted.cpu_s, 3) or usage.cpu_s, 0, counted.peak_memory_mib or usage.peak_memory_mib)
        is_peak_exact = counted.peak_memory_mib > 0
        while not room.remove():
            room.kill()
            await asyncio.sleep(_POLL_S)
    return replace(outcome, usage=usage, is_peak_exact=is_peak_exact)


def added(one: Usage, other: Usage) -> Usage:
    """Where no cgroup counts them together. Their peaks need not have come at one time."""
    memory_mib = one.memory_mib + other.memory_mib
    return Usage(one.cpu_s + other.cpu_s, memory_mib, max(one.peak_memory_mib, other.peak_memory_mib, memory_mib))
