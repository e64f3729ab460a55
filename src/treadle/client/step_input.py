"""Standard input for a step's ranks, each of which gets all of it."""

import os
import select
import stat
import threading
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.client.attach import STDIN, has_input, show
from treadle.client.console import note
from treadle.model.containers import Cause
from treadle.model.errors import TreadleError
from treadle.model.job_spec import JobSpec
from treadle.protocol.session import CHUNK_BYTES, AttachInput

MAX_STORED_BYTES: Final = 1 << 20
MAX_FED_RANKS: Final = 100
"""Each takes one of its user's sessions."""
_PAUSE_S: Final = 0.05


def with_input(spec: JobSpec) -> JobSpec:
    """A small file goes with the step, and so outlasts a restart of the manager. Anything else is sent as it comes."""
    if not (has_input() or _is_our_terminal()):
        return spec
    status = os.fstat(STDIN)
    if stat.S_ISREG(status.st_mode) and status.st_size - (at := os.lseek(STDIN, 0, os.SEEK_CUR)) <= MAX_STORED_BYTES:
        return replace(spec, input=os.pread(STDIN, MAX_STORED_BYTES, at))
    return replace(spec, attach="input")


def start_feeding(api: Api, step_id: str, ranks: list[int]) -> None:
    threading.Thread(target=_share_out, args=(api.clone(), step_id, ranks), daemon=True).start()


def _is_our_terminal() -> bool:
    """A process in the background would be stopped for reading it."""
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


def _share_out(api: Api, step_id: str, ranks: list[int]) -> None:
    """The slowest rank sets the pace."""
    select.select([STDIN], [], [])
    if len(ranks) == 1:
        return _feed(api, step_id, ranks[0], STDIN)
    data = os.read(STDIN, CHUNK_BYTES)
    if data and len(ranks) > MAX_FED_RANKS:
        note(
            f"a pipe, or a file of over {MAX_STORED_BYTES >> 20} MiB, can feed at most {MAX_FED_RANKS} ranks; "
            "give the input to one rank, or let each open the file itself"
        )
        api.cancel(step_id)
        return None
    sinks = []
    for rank in ranks:
        source, sink = os.pipe()
        sinks.append(os.fdopen(sink, "wb"))
        threading.Thread(target=_feed, args=(api.clone(), step_id, rank, source), daemon=True).start()
    while data:
        for each in sinks:
            with suppress(BrokenPipeError):  # That rank has ended.
                each.write(data)
                each.flush()
        data = os.read(STDIN, CHUNK_BYTES)
    for each in sinks:
        with suppress(BrokenPipeError):
            each.close()
    return None


def _feed(api: Api, step_id: str, rank: int, source: int) -> None:
    """If the session breaks, the rank's supervisor stops it, so that no part of the input passes for the whole."""
    with suppress(TreadleError):
        while True:
            try:
                session = api.session(step_id, rank, AttachInput())
                break
            except TreadleError:
                if api.job(step_id, _PAUSE_S).state.is_final or _has_run(api, step_id, rank):
                    return _close(source)
        session.relay(source, show)
    return _close(source)


def _has_run(api: Api, step_id: str, rank: int) -> bool:
    outcomes = (attempt.outcome for attempt in api.attempts(step_id) if attempt.turn.task == rank)
    return any(outcome and outcome.cause is not Cause.NEVER_STARTED for outcome in outcomes)


def _close(source: int) -> None:
    if source != STDIN:
        os.close(source)
