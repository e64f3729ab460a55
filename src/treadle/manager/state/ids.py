"""Job ids count up, and none is issued twice. YARN's clients take theirs first, and submit under it later."""

from typing import Final, NamedTuple

from treadle.store.batch import Batch

RESERVED_FOR_S: Final = 86400.0
MAX_RESERVED_PER_USER: Final = 2000


class ReservedId(NamedTuple):
    user: str
    at: float


class JobIds:
    def __init__(self, last: int, reserved: dict[str, ReservedId]) -> None:
        self._last = self._last_stored = last
        self._reserved = reserved
        self._reservations_changed = False

    def peek(self) -> str:
        """So that a job which is then refused uses up no id."""
        return str(self._last + 1)

    def take(self, more: int = 0) -> str:
        """The `more` ids after it are used up too."""
        self._last += 1 + more
        return str(self._last - more)

    def reserve(self, user: str, now: float) -> str:
        self._reserved = {job_id: held for job_id, held in self._reserved.items() if now - held.at < RESERVED_FOR_S}
        for job_id in [job_id for job_id, held in self._reserved.items() if held.user == user][:-MAX_RESERVED_PER_USER]:
            del self._reserved[job_id]
        self._reserved[job_id := self.take()] = ReservedId(user, now)
        self._reservations_changed = True
        return job_id

    def is_reserved(self, job_id: str, user: str) -> bool:
        return job_id in self._reserved and self._reserved[job_id].user == user

    def use_reserved(self, job_id: str) -> None:
        del self._reserved[job_id]
        self._reservations_changed = True

    def record(self, batch: Batch) -> None:
        if self._last != self._last_stored:
            batch.put_fact("last_job", self._last)
        if self._reservations_changed:
            batch.put_fact("reserved_ids", self._reserved)
        self._last_stored, self._reservations_changed = self._last, False
