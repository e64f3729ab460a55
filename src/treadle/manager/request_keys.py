"""Which job was submitted under an idempotency key."""

from collections.abc import Iterable
from typing import Final

SLOTS: Final = 1 << 24


class RequestKeys:
    """Nearly every key is new, and asking the store means waiting behind a commit. One bit a key rules most out."""

    def __init__(self, stored: Iterable[tuple[str, str]]) -> None:
        self.of_job: dict[str, str] = {}
        """Until the job is on disk."""
        self._job_with: dict[tuple[str, str], str] = {}
        self._seen = bytearray(SLOTS // 8)
        for user, key in stored:
            self._mark(user, key)

    def may_be_stored(self, user: str, key: str) -> bool:
        byte, bit = _slot(user, key)
        return bool(self._seen[byte] & bit)

    def unstored_job(self, user: str, key: str) -> str | None:
        return self._job_with.get((user, key))

    def add(self, user: str, key: str, job_id: str) -> None:
        self.of_job[job_id], self._job_with[user, key] = key, job_id
        self._mark(user, key)

    def note_stored(self, user: str, job_id: str) -> None:
        self._job_with.pop((user, self.of_job.pop(job_id, "")), None)

    def _mark(self, user: str, key: str) -> None:
        byte, bit = _slot(user, key)
        self._seen[byte] |= bit


def _slot(user: str, key: str) -> tuple[int, int]:
    byte, place = divmod(hash((user, key)) % SLOTS, 8)
    return byte, 1 << place
