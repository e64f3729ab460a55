"""Which job was submitted under an idempotency key."""

from collections.abc import Iterable
from typing import Final

from treadle.store.records import Records
from treadle.store.store import Store

_FILTER_BYTES: Final = 1 << 20


class RequestKeys:
    def __init__(self, stored: Iterable[tuple[str, str]]) -> None:
        """`stored` has each key in the store, after its user."""
        self.of_job: dict[str, str] = {}
        """Until the job is on disk."""
        self._job_with: dict[tuple[str, str], str] = {}
        self._seen = bytearray(_FILTER_BYTES)
        """A Bloom filter. Nearly every key is new, and to ask the store it would wait behind a commit."""
        for user, key in stored:
            self._note_seen(user, key)

    async def job_with(self, user: str, key: str, store: Store) -> str | None:
        """The store answers in order, so a job that it lacks is still among the unstored when the answer comes."""
        at, bit = _place_of(user, key)
        if not self._seen[at] & bit:
            return None
        return await store.call(Records.job_with_key, user, key) or self._job_with.get((user, key))

    def add(self, user: str, key: str, job_id: str) -> None:
        self.of_job[job_id], self._job_with[user, key] = key, job_id
        self._note_seen(user, key)

    def note_stored(self, user: str, job_id: str) -> None:
        self._job_with.pop((user, self.of_job.pop(job_id, "")), None)

    def _note_seen(self, user: str, key: str) -> None:
        at, bit = _place_of(user, key)
        self._seen[at] |= bit


def _place_of(user: str, key: str) -> tuple[int, int]:
    number = hash((user, key))
    return (number >> 3) % _FILTER_BYTES, 1 << (number & 7)
