"""Running the parts of a daemon side by side."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def first_to_end(*parts: Coroutine[Any, Any, object]) -> None:
    """Run them all until one returns or raises. The rest are cancelled, and have ended when this does."""
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


async def within(result: Awaitable[T], timeout_s: float) -> T:
    """Python 3.11's `wait_for` swallows a cancellation that comes together with the result, and its caller lives on."""
    async with asyncio.timeout(timeout_s):
        return await result


def in_own_thread(work: Callable[[], None], name: str) -> Future[None]:
    """For work that may hang. It then holds up neither a pool of threads, nor the daemon's exit."""
    done = Future[None]()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    try:
        threading.Thread(target=run, name=name, daemon=True).start()
    except RuntimeError:  # The machine has no room for a thread.
        run()
    return done
