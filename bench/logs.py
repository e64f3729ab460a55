"""What `treadle simulate` takes to replay an overloaded workload log: `python bench/logs.py [--mib N]`.

The logs are made up here. Their jobs ask for more than the machine can run, so the backlog grows with the log.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

TREADLE = str(Path(sys.executable).with_name("treadle"))
PROCESSORS = 256
USERS = 50
LOAD = 1.2
SIZES = [1, 1, 1, 2, 4, 4, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 128, 256]
MEAN_RUN_S = 600
LARGEST_MIB = 128


def write_log(path: Path, mib: float) -> int:
    """In columns, as the Parallel Workloads Archive writes them. Returns how many jobs it has."""
    random, now_s, number = Random(1), 0.0, 0
    mean_gap_s = MEAN_RUN_S * sum(SIZES) / len(SIZES) / PROCESSORS / LOAD
    with path.open("w") as log:
        written = log.write(f"; MaxProcs: {PROCESSORS}\n")
        while written < mib * 2**20 - 200:
            now_s, number = now_s + random.expovariate(1 / mean_gap_s), number + 1
            size, run_s, user = random.choice(SIZES), 1 + random.expovariate(1 / MEAN_RUN_S), random.randrange(USERS)
            limit_s = math.ceil(run_s * random.uniform(1, 3))
            written += log.write(
                f"{number:7} {now_s:9.0f} {-1:5} {run_s:6.0f} {size:4} {-1:6} {-1:5} {size:4} {limit_s:6} "
                f"{-1:5} 1 {user:3} {user % 7:3} {-1:3} -1 -1 -1 -1\n"
            )
    return number


def replay(mib: float) -> tuple[float, float]:
    """CPU seconds, and peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = write_log(log := Path(folder, "log.swf"), mib)
        _, status, used = os.wait4(subprocess.Popen([TREADLE, "simulate", log], stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("`treadle simulate` failed")
    cpu_s, peak_mib = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    print(f"{mib:g} MiB, {jobs:,} jobs: {cpu_s:.1f} s of CPU, and {peak_mib:,.0f} MiB of memory", flush=True)
    return cpu_s, peak_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=float, default=4, help=f"of the longer log, up to {LARGEST_MIB}")
    mib = parser.parse_args().mib
    (short_s, short_mib), (long_s, long_mib) = replay(mib / 4), replay(mib)
    print(f"Four times as long takes {long_s / short_s:.1f} times the CPU")
    if mib < LARGEST_MIB:
        largest_mib = long_mib + (long_mib - short_mib) / (mib - mib / 4) * (LARGEST_MIB - mib)
        print(f"At that rate, a log of {LARGEST_MIB} MiB takes {largest_mib / 1024:.1f} GiB")


if __name__ == "__main__":
    main()
