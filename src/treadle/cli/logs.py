"""`treadle logs`, and the copying of output that `run` shares."""

import sys
from typing import BinaryIO, NamedTuple

import click

from treadle.cli.options import wait_out_outages, with_api
from treadle.cli.output import note
from treadle.cli.selecting import with_jobs
from treadle.client.api import LONG_POLL_S, Api
from treadle.model.containers import Stream
from treadle.model.reports import JobReport
from treadle.protocol.api import Cursor, OutputRequest

LONGEST_HELD_LINE = 1 << 16
RECONNECT_S = 5.0


class Copied(NamedTuple):
    any_attempt: bool
    end_of_stderr: bytes


@click.command()
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task's.")
@click.option("--only", type=click.Choice(["stdout", "stderr"]), help="Only this stream.")
@with_api()
@with_jobs(ended_too=True, only_one=True)
def logs(api: Api, job: JobReport, follow: bool, task: int | None, only: Stream | None) -> None:
    """Print a job's output. Both streams of every attempt go to standard output.

    Example: treadle logs 7 -f
    """
    if follow:
        wait_out_outages(api)
    if not copy_output(api, job, follow, sys.stdout.buffer, task, only).any_attempt:
        note(f"job {job.id} has started no task" + f" with the index {task}" * (task is not None))


def copy_output(
    api: Api, job: JobReport, follow: bool, stderr: BinaryIO, task: int | None = None, only: Stream | None = None
) -> Copied:
    """One task's bytes pass as they are. Those of several pass in whole lines, so that they never mix within one."""
    files = {"stdout": sys.stdout.buffer, "stderr": stderr}
    by_line = job.tasks.total > 1 and task is None
    held: dict[tuple[int, Stream], bytes] = {}
    cursor, done, end_of_stderr = Cursor(), False, b""
    while not done:
        output = api.output(job.id, OutputRequest(cursor, task, follow, LONG_POLL_S if follow else RECONNECT_S))
        cursor, done = output.cursor, output.done
        for piece in output.pieces:
            if piece.notice:
                note(piece.notice)
            elif only in (None, piece.stream):
                data = held.pop((piece.serial, piece.stream), b"") + piece.data
                whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if by_line and 0 < len(data) - whole <= LONGEST_HELD_LINE:
                    data, held[piece.serial, piece.stream] = data[:whole], data[whole:]
                _write(files[piece.stream], data)
                end_of_stderr = data if piece.stream == "stderr" else end_of_stderr
        still_open = {bookmark.serial for bookmark in cursor.open}
        for serial, stream in [key for key in held if key[0] not in still_open]:
            _write(files[stream], held.pop((serial, stream)) + b"\n")
    return Copied(cursor.next_serial > 0, end_of_stderr)


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
