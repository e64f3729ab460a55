"""What the manager hears of images, and its answer on which digest a job's tag stands for."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle.protocol.agent import FetchingImages, TagPinned, TagResolved, ToManager


class Progress:
    def __init__(self, send: Callable[[ToManager], object]) -> None:
        self._send = send
        self._fetching: set[str] = set()
        self._asked: dict[str, tuple[TagResolved, asyncio.Future[str]]] = {}

    async def pin(self, container: str, reference: str, digest: str) -> str:
        """Another node may have seen the tag first, and otherwise."""
        message, answer = self._asked[container] = TagResolved(container, reference, digest), asyncio.Future[str]()
        try:
            self._send(message)
            return await answer
        finally:
            del self._asked[container]

    def pinned(self, message: TagPinned) -> None:
        if (asked := self._asked.get(message.container)) and not asked[1].done():
            asked[1].set_result(message.digest)

    @contextmanager
    def fetching(self, container: str) -> Iterator[None]:
        self._fetching.add(container)
        self._send(FetchingImages(sorted(self._fetching)))
        try:
            yield
        finally:
            self._fetching.remove(container)
            self._send(FetchingImages(sorted(self._fetching)))

    def repeat(self) -> None:
        """To a manager that may have heard none of it."""
        if self._fetching:
            self._send(FetchingImages(sorted(self._fetching)))
        for message, _ in self._asked.values():
            self._send(message)
