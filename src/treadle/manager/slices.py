"""Long walks over the cluster, in slices, so that requests and heartbeats get their turn."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Final, TypeVar

T = TypeVar("T")
SLICE_S: Final = 0.005


async def in_slices(items: Sequence[T], size: int) -> AsyncIterator[Sequence[T]]:
    """`size` items should take well under a slice. The cluster may change between any two batches."""
    began = time.monotonic()
    for start in range(0, len(items), size):
        if time.monotonic() - began > SLICE_S:
            await asyncio.sleep(0)
            began = time.monotonic()
        yield items[start : start + size]
