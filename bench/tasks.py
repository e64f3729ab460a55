"""What a task costs, end to end, beside `xargs -P`: `python bench/tasks.py [--tasks N] [--slots N]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

TREADLE = str(Path(sys.executable).with_name("treadle"))
ROUNDS = 3


@contextmanager
def cluster(slots: int) -> Iterator[list[str]]:
    """The words that run a job on it."""
    with tempfile.TemporaryDirectory() as folder:
        up = [TREADLE, "up", "--dir", folder, "--vcores", str(slots)]
        with subprocess.Popen(up, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as daemon:
            try:
                if not (daemon.stdout and daemon.stdout.readline().startswith("ready")):
                    sys.exit("`treadle up` did not start")
                yield [TREADLE, "run", "--cluster", folder]
            finally:
                subprocess.run([TREADLE, "down", "--kill", "--dir", folder], check=True)


def seconds(command: list[str], feed: bytes = b"") -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        subprocess.run(command, input=feed, check=True)
        times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--slots", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile its source.
    tasks, slots = options.tasks, options.slots
    with cluster(slots) as run:
        rows = [
            (f"xargs -P {slots}", tasks, seconds(["xargs", "-P", str(slots), "-n", "1", "true"], b"x\n" * tasks)),
            (f"treadle run --count {tasks}", tasks, seconds([*run, "--count", str(tasks), "true"])),
            ("treadle run, one task", 1, seconds([*run, "true"])),
        ]
    print(f"`true` on {slots} slots; wall time, the median of {ROUNDS} rounds")
    for name, count, took_s in rows:
        print(f"{name:28}{took_s:8.2f} s{1000 * took_s / count:9.2f} ms a task")


if __name__ == "__main__":
    main()
