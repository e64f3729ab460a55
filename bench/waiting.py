"""Very many jobs that wait, on one real manager: `python bench/waiting.py [--jobs N] [--differing] [--postgres]`.

Each is submitted through the API with a 30 KB environment, and waits for a node. They are listed, the manager is
killed and restarted, and one command cancels them all.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.live import Site
from tests.support.postgres import PostgresServer
from treadle.client.api import Api
from treadle.client.locate import to_directory
from treadle.client.spec_builder import build_spec
from treadle.config.state_dir import StateDir

CLIENTS = 8
ENVIRONMENT = {f"VARIABLE_{number:03}": f"/opt/software/{number:03}/".ljust(138, "x") for number in range(200)}


def row(what: str, value: str, beside: str = "") -> None:
    print(f"{what:58}{value:>16}   {beside}".rstrip(), flush=True)


def submit(state: Path, differing: bool, numbers: range) -> None:
    api, usual = Api(to_directory(StateDir(state))), replace(build_spec(["true"], {"name": "waiting"}), env=ENVIRONMENT)
    for number in numbers:
        own = {"command": ["simulate", "--seed", str(number)], "env": ENVIRONMENT | {"SEED": str(number)}}
        api.submit(replace(usual, **own) if differing else usual)


def cpu_s(pid: int) -> float:
    """The manager's, and that of the commands that have ended."""
    commands, threads = resource.getrusage(resource.RUSAGE_CHILDREN), Path(f"/proc/{pid}/task").glob("*/schedstat")
    return commands.ru_utime + commands.ru_stime + sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def timed(pid: int, work: Callable[[], object]) -> tuple[float, float]:
    """On the wall, and in CPU time."""
    began, before_s = time.perf_counter(), cpu_s(pid)
    work()
    return time.perf_counter() - began, cpu_s(pid) - before_s


def memory_mib(pid: int) -> str:
    return f"{int(Path(f'/proc/{pid}/statm').read_text().split()[1]) * resource.getpagesize() >> 20} MiB"


def slowest_answer_s(api: Api, is_over: Callable[[], bool]) -> float:
    slowest_s = 0.0
    while not is_over():
        began = time.perf_counter()
        api.whoami()
        slowest_s = max(slowest_s, time.perf_counter() - began)
        time.sleep(0.02)
    return slowest_s


def measure(site: Site, jobs: int, differing: bool, options: list[str]) -> None:
    manager, listings_s = site.manager("--port", 0, *options), []
    for first, last in ((0, jobs // 4), (jobs // 4, jobs)):
        with multiprocessing.Pool(CLIENTS) as pool:
            pool.map(partial(submit, site.state, differing), [range(first + n, last, CLIENTS) for n in range(CLIENTS)])
        listings_s.append(timed(manager.process.pid, lambda: site("jobs"))[1])
    print(f"{jobs:,} waiting jobs with one 30 KB environment" + ", each with its own argument and variable" * differing)
    row("  the manager's memory", memory_mib(manager.process.pid), "target 400 MiB")
    if not options:
        row("  the store", f"{sum(file.stat().st_size for file in site.state.glob('*.db*')) >> 20} MiB")
    quarter_s, all_s = listings_s
    row("  treadle jobs, in CPU", f"{all_s:.1f} s", f"{all_s / quarter_s:.1f}x a quarter of them; target 6x")
    manager.kill()
    began = time.perf_counter()
    pid = manager.start().process.pid
    site("hold", 1)
    row("  after kill -9: until a job is changed", f"{time.perf_counter() - began:.1f} s")
    row("  its memory then", memory_mib(pid), "target 400 MiB")
    with ThreadPoolExecutor(1) as thread:
        cancelling = thread.submit(timed, pid, lambda: site("cancel", "--name", "wait*"))
        slowest_s = slowest_answer_s(site.api, cancelling.done)
    wall_s, used_s = cancelling.result()
    if site.json("jobs")["jobs"]:
        sys.exit("some jobs were not cancelled")
    row("  treadle cancel --name", f"{wall_s:.1f} s", f"{used_s:.1f} s of CPU; target 10 s")
    row("  another client's slowest answer meanwhile", f"{1000 * slowest_s:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--differing", action="store_true", help="each job has an argument and a variable of its own")
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        options = []
        if arguments.postgres:
            stack.callback((server := PostgresServer()).close)
            os.environ["PGPASSWORD"] = server.PASSWORD
            options = ["--store", server.new_database()]
        site = Site(Path(folder))
        stack.callback(site.close)
        measure(site, arguments.jobs, arguments.differing, options)


if __name__ == "__main__":
    main()
