"""Python's cycle collector, in a process that holds a scheduler."""

import gc


def collect_rarely() -> None:
    """Containers are many and long-lived, and each collection walks them all for nothing."""
    gc.set_threshold(100_000, 20, 20)


def collect_the_old_too() -> None:
    """For a simulation, where nobody minds a pause: the cycles of jobs that waited long and ended would pile up."""
    gc.set_threshold(100_000, 1, 1)
