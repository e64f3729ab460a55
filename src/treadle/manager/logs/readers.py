"""Who is there to read output. A task waits for a slow reader, and must not wait for one that has gone."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Final

GRACE_S: Final = 20.0
"""For a reader to connect, or to connect again after a restart."""
AFTER_RESTART_S: Final = 600.0
"""For a reader that its job ends with. Its machine may be out of touch while the job runs on."""
MAX_MISSED: Final = 100_000


class Readers:
    def __init__(self) -> None:
        self._connections: Counter[str] = Counter()
        self._missed_since: dict[str, float] = {}
        self._long_outputs: dict[str, list[str]] = {}
        self._awaited_until: dict[str, float] = {}
        self.needed_by: dict[str, str] = {}
        """By the jobs and steps that end with their reader."""

    @contextmanager
    def connected(self, reader: str) -> Iterator[None]:
        self._missed_since.pop(reader, None)
        self._awaited_until.pop(reader, None)
        self._connections[reader] += 1
        try:
            yield
        finally:
            self._connections[reader] -= 1
            if not self._connections[reader]:
                del self._connections[reader]

    def gone(self, readers: list[str]) -> list[str]:
        now = time.monotonic()
        if len(self._missed_since) > MAX_MISSED:
            self._missed_since.clear()
        absent = (reader for reader in readers if reader not in self._connections)
        return [reader for reader in absent if now - self._missed_since.setdefault(reader, now) > GRACE_S]

    def expect(self, job_id: str, reader: str, within_s: float = 0.0) -> None:
        self.needed_by[job_id] = reader
        if within_s:
            self._awaited_until[reader] = time.monotonic() + within_s

    def abandoned(self) -> list[str]:
        """The jobs whose reader has gone."""
        now = time.monotonic()
        gone = set(self.gone([each for each in self.needed_by.values() if self._awaited_until.get(each, 0) < now]))
        return [job_id for job_id, reader in self.needed_by.items() if reader in gone]

    def set_long_outputs(self, node: str, jobs: list[str]) -> None:
        if jobs:
            self._long_outputs[node] = jobs
        else:
            self._long_outputs.pop(node, None)

    def long_outputs(self) -> set[str]:
        """The jobs that will be held up unless their readers begin to read."""
        return set(chain.from_iterable(self._long_outputs.values()))
