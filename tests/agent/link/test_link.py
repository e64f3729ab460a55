import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from treadle.agent.link.connect import _keep_alive
from treadle.agent.link.connection import Link
from treadle.manager.agents.heartbeats import ARRIVALS_PER_S, HEARTBEATS_PER_S, pace_for
from treadle.protocol.agent import Pace
from treadle.protocol.tasks import within


def test_a_small_cluster_keeps_the_quickest_pace():
    assert pace_for(1, 60) == pace_for(250, 60) == Pace()


def test_a_large_cluster_calls_no_faster_than_a_manager_answers_and_is_back_before_it_is_lost():
    pace = pace_for(5000, 60)
    assert 5000 / pace.heartbeat_s <= HEARTBEATS_PER_S and 5000 / pace.redial_s <= ARRIVALS_PER_S
    assert pace_for(50_000, 60).redial_s == 20


def test_the_agents_of_a_large_cluster_spread_their_first_calls(monkeypatch):
    pauses = []

    async def refused():
        raise ConnectionRefusedError

    async def note(pause_s):
        pauses.append(pause_s)
        raise asyncio.CancelledError

    async def lose_the_manager():
        for _ in range(1000):
            link = Link(refused)
            link.pace = Pace(5, 10)
            with suppress(asyncio.CancelledError):
                await link.keep(None)

    monkeypatch.setattr(asyncio, "sleep", note)
    asyncio.run(lose_the_manager())
    assert {int(pause_s) for pause_s in pauses} == set(range(10))


def test_a_cancellation_that_comes_with_the_result_is_not_lost():
    async def race():
        result = asyncio.Future()
        waiting = asyncio.create_task(within(result, 60))
        await asyncio.sleep(0)
        result.set_result(1)
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled()

    assert asyncio.run(race())


def test_a_connection_that_closes_as_it_is_made_is_an_outage_and_no_crash():
    closed = SimpleNamespace(get_extra_info=lambda name: None)  # As a TLS transport answers once it has closed.
    with pytest.raises(ConnectionError):
        _keep_alive(closed)
