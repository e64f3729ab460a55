"""Finding a queue's path from a part of it, or from a mistyped one."""

from bisect import bisect_left, insort
from collections.abc import Collection
from typing import Final

from treadle.scheduling.sparse import enter_member

NEIGHBOURS: Final = 5


class PathIndex:
    def __init__(self) -> None:
        self._by_last_name: dict[str, dict[str, None]] = {}
        self._forwards: list[tuple[str, str]] = []
        self._backwards: list[tuple[str, str]] = []

    def enter(self, path: str, sign: int) -> None:
        enter_member(self._by_last_name, path.rpartition(".")[2], path, sign)
        for paths, key in self._keys(path):
            if sign > 0:
                insort(paths, (key, path))
            else:
                del paths[bisect_left(paths, (key, path))]

    def with_last_name(self, name: str) -> Collection[str]:
        return self._by_last_name.get(name, {})

    def like(self, path: str) -> list[str]:
        """The few that begin or end most like it. A slip leaves one end of a name whole."""
        found: dict[str, None] = {}
        for paths, key in self._keys(path):
            at = bisect_left(paths, (key, ""))
            found |= {each: None for _, each in paths[max(0, at - NEIGHBOURS) : at + NEIGHBOURS]}
        return list(found)

    def _keys(self, path: str) -> list[tuple[list[tuple[str, str]], str]]:
        return [(self._forwards, path.lower()), (self._backwards, path.lower()[::-1])]
