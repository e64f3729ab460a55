"""Copying a job's output, for the command line and for Python alike, and knowing whether the copy is whole."""

from collections.abc import Callable, Collection, Mapping
from typing import IO, Final

from treadle.client.api import LONG_POLL_S, Api
from treadle.model.containers import Stream
from treadle.model.errors import TreadleError
from treadle.model.reports import JobReport
from treadle.protocol.api import Cursor, OutputRequest, Piece

RECONNECT_S: Final = 5.0
LINE_IN_MEMORY_BYTES: Final = 1 << 20
"""The rest of an unfinished line waits in a temporary file."""

Write = Callable[[bytes], object]


class OutputCopy:
    """One task's bytes pass as they are. Those of several pass in whole lines, so that they never mix within one."""

    def __init__(
        self,
        sinks: Mapping[Stream, Write],
        on_gap: Callable[[str], object],
        redrawn: Collection[Stream] = (),
        label: bool = False,
    ) -> None:
        """A stream with no sink is left out. In a `redrawn` one a carriage return ends a line, for progress bars.

        With `label`, each line begins with the index of its task.
        """
        self.attempts = 0
        self.with_gaps: set[int] = set()
        """The serials of the attempts that lack some output."""
        self._with_stdout = bytearray()
        """A flag for each serial: a set of millions would be large."""
        self._sinks = sinks
        self._on_gap = on_gap
        self._redrawn = redrawn
        self._label = label
        self._label_width = 0
        self._unfinished: dict[tuple[int, int, Stream], IO[bytes]] = {}
        """By serial, task and stream."""

    def run(self, api: Api, job: JobReport, follow: bool, task: int | None = None, reader: str | None = None) -> None:
        by_line = self._label or (job.tasks.total > 1 and task is None)
        self._label_width = len(str(job.tasks.total - 1))
        cursor, done, last_notice = Cursor(), False, None
        while not done:
            wait_s = LONG_POLL_S if follow else RECONNECT_S
            output = api.output(job.id, OutputRequest(cursor, task, follow, wait_s, reader))
            cursor, done, self.attempts = output.cursor, output.done, output.cursor.next_serial
            self._with_stdout += bytes(self.attempts - len(self._with_stdout))
            for piece in output.pieces:
                if piece.stream not in self._sinks:
                    continue
                if piece.notice:
                    self.with_gaps.add(piece.serial)
                    if last_notice != (last_notice := piece.notice):
                        self._on_gap(piece.notice)
                else:
                    self._with_stdout[piece.serial] |= piece.stream == "stdout"
                    self._pass_lines(piece) if by_line else self._sinks[piece.stream](piece.data)
            still_open = {bookmark.serial for bookmark in cursor.open}
            for key in [key for key in self._unfinished if key[0] not in still_open]:
                self._finish_line(*key, b"\n")

    def wrote_stdout(self, serial: int) -> bool:
        return bool(self._with_stdout[serial])

    def _pass_lines(self, piece: Piece) -> None:
        data = piece.data
        whole = max(data.rfind(b"\n"), data.rfind(b"\r") if piece.stream in self._redrawn else -1) + 1
        if whole:
            self._finish_line(piece.serial, piece.task, piece.stream, data[:whole])
        if whole < len(data):
            from tempfile import SpooledTemporaryFile

            if (key := (piece.serial, piece.task, piece.stream)) not in self._unfinished:
                self._unfinished[key] = SpooledTemporaryFile(LINE_IN_MEMORY_BYTES)  # noqa: SIM115
            try:
                self._unfinished[key].write(data[whole:])
            except OSError as error:
                raise TreadleError(f"cannot keep a long line of task {piece.task} until its end: {error}") from None

    def _finish_line(self, serial: int, task: int, stream: Stream, rest: bytes) -> None:
        label = b""
        if self._label:
            label = b"%*d: " % (self._label_width, task)
            rest = rest[:-1].replace(b"\n", b"\n" + label) + rest[-1:]
        if beginning := self._unfinished.pop((serial, task, stream), None):
            self._sinks[stream](label)
            label = b""
            with beginning:
                beginning.seek(0)
                while data := beginning.read(LINE_IN_MEMORY_BYTES):
                    self._sinks[stream](data)
        self._sinks[stream](label + rest)
