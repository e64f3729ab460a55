"""Progress bars. They are drawn on standard error, and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle.model.text import printable

Show = Callable[[str, float, float], None]
"""Takes a bar's label, how much is done, and of how much."""


@contextmanager
def progress_bars() -> Iterator[Show | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        known: dict[str, progress.TaskID] = {}

        def show(name: str, done: float, total: float) -> None:
            if name not in known:
                known[name] = bars.add_task(printable(name), total=total)
            bars.update(known[name], completed=done, total=total)

        yield show
