"""The output of `treadle run`. Scripts take it for the command's own, so `run` fails if any is missing or repeated."""

import os
from collections.abc import Iterator

from treadle.client.api import Api
from treadle.client.console import note, write_bytes
from treadle.client.output import OutputCopy
from treadle.model.containers import STREAMS
from treadle.model.errors import TreadleError
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt
from treadle.model.reports import JobReport


class RunOutput:
    def __init__(self, api: Api, spec: JobSpec) -> None:
        self.end_of_stderr = b""
        self._api = api
        self._spec = spec
        terminals = [stream for fd, stream in enumerate(STREAMS, 1) if os.isatty(fd)]
        self._may_repeat = spec.retries > 0 or "stdout" in terminals
        self._copy = OutputCopy({"stdout": write_bytes, "stderr": self._write_stderr}, note, terminals)

    def copy(self, job: JobReport) -> None:
        """Returns when the job has ended."""
        self._copy.run(self._api, job, follow=True, reader=self._spec.reader)

    def check(self, job: JobReport) -> None:
        """For a job that has succeeded. What an abandoned attempt wrote is no part of its result."""
        gaps = set(self._copy.with_gaps)
        for attempt in self._abandoned_attempts(job):
            gaps.discard(attempt.serial)
            if self._copy.wrote_stdout(attempt.serial) and not self._may_repeat:
                raise TreadleError(
                    f"job {job.id} succeeded, but task {attempt.turn.task} had to start again, so this output holds "
                    "more than one attempt; give --retries to accept that"
                )
        if gaps:
            raise TreadleError(f"job {job.id} succeeded, but this copy of its output is not whole")

    def _abandoned_attempts(self, job: JobReport) -> Iterator[Attempt]:
        if self._copy.attempts > job.tasks.total:
            turns = (attempt.turn for attempt in self._api.attempts(job.id))
            last = {turn.task: turn.number for turn in turns if turn.number > 1}
            yield from (each for each in self._api.attempts(job.id) if each.turn.number < last.get(each.turn.task, 1))

    def _write_stderr(self, data: bytes) -> None:
        self.end_of_stderr = data
        write_bytes(data, is_stderr=True)
