"""`squeue` and `sacct` as tools poll them: `python bench/listings.py [--jobs N]... [--store URL]`.

A real manager is filled to each size in turn. Its jobs have ended, but for ten that wait and one waiting array of a
million tasks. Each line gives the median CPU time of a whole command, and the time to the manager's answer. The
baseline is `treadle jobs`. A PostgreSQL database must be empty.
"""

import argparse
import asyncio
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvloop

from treadle.client.api import Api
from treadle.client.locate import to_directory
from treadle.config.settings.schema import ManagerSettings
from treadle.config.state_dir import StateDir
from treadle.manager.daemon import ManagerDaemon
from treadle.manager.loop import Manager
from treadle.model.containers import Cause, Outcome
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, JobState, Progress, Submission, Turn
from treadle.model.principal import Principal
from treadle.protocol.api import JobsQuery, SomeTasks, TasksQuery
from treadle.scheduling.garbage_collection import collect_rarely
from treadle.slurm.programs import write_programs

DAY_S = 86400
USERS = 20
LIVE = (JobState.WAITING, JobState.RUNNING)


def submit(manager: Manager, name: str, user: str, array: str | None = None) -> str:
    spec = JobSpec(["true"], name, array=array, hold=True)
    return manager.cluster.jobs.submit(manager.job_ids.take(), spec, Principal(user), time.time()).id


async def fill(manager: Manager, numbers: range) -> None:
    """With the records of yesterday's jobs, ten of each name."""
    then, size = time.time() - DAY_S, {"vcores": 1, "memory_mib": 1024}
    progress = Progress("root.default", state=JobState.SUCCEEDED, started_at=then, finished_at=then, attempts=1)
    outcome = Outcome(Cause.EXITED, 0, ended_at=then)
    for number in numbers:
        job_id, spec = manager.job_ids.take(), JobSpec(["true"], f"run-{number // 10}", nodes=1)
        manager.batch.put_submission(Submission(job_id, f"user{number % USERS}", then, spec, size, 1), None)
        manager.batch.put_progress(job_id, progress)
        manager.batch.put_attempt(Attempt(f"c{number}", job_id, 0, Turn(0), "n1", then, outcome=outcome))
        if number % 2000 == 0:
            await manager.committed()
    await manager.committed()


def median_ms(call: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter) -> float:
    times = []
    for _ in range(repeats):
        began = clock()
        call()
        times.append(clock() - began)
    return 1000 * statistics.median(times)


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(folder: Path, repeats: int) -> None:
    api, treadle = Api(to_directory(StateDir(folder))), Path(sys.executable).with_name("treadle")
    since_s = time.time() - 2 * DAY_S
    since = time.strftime("%Y-%m-%dT%H:%M", time.localtime(since_s))
    queries = {
        "squeue": TasksQuery(states=LIVE),
        "squeue -t all -u user0": TasksQuery(users=("user0",), since_s=time.time() - 300),
        "squeue -j 1_500000": TasksQuery((SomeTasks("1", "500000"),), states=LIVE),
        "sacct -j 500": TasksQuery((SomeTasks("500"),)),
        f"sacct -X --name run-7 --starttime {since}": TasksQuery(names=("run-7",), since_s=since_s),
    }
    calls = {f"treadle jobs --cluster {folder}": lambda: list(api.jobs(JobsQuery()))}
    for line, call in (calls | {line: partial(api.tasks, query) for line, query in queries.items()}).items():
        program, *words = line.split()
        command = [treadle if program == "treadle" else folder / "bin" / program, *words]
        whole_ms = median_ms(partial(subprocess.check_output, command), repeats, children_cpu_s)
        print(f"  {line.partition(' --cluster')[0]:56}{whole_ms:>12.0f}{median_ms(call, repeats):>12.1f}", flush=True)


async def bench(sizes: list[int], store: str | None, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        daemon = ManagerDaemon(StateDir(folder), ManagerSettings(store=store), networked=True)
        daemon.open_to_callers.set()
        running = asyncio.create_task(daemon.run())
        async with asyncio.timeout(60):
            await daemon.in_charge.wait()
        manager = daemon.term().manager
        write_programs(folder / "bin", name)
        submit(manager, "sweep", "user0", "0-999999")
        for number in range(10):
            submit(manager, "waits", f"user{number}")
        for before, size in zip([0, *sizes], sizes, strict=False):
            await fill(manager, range(before, size))
            print(f"{f'{size:,} ended jobs':58}{'CPU ms':>12}{'answer ms':>12}")
            await asyncio.to_thread(measure, folder, repeats)
        daemon.stop.set()
        await running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, action="append")
    parser.add_argument("--store", metavar="URL")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    collect_rarely()
    uvloop.run(bench(sorted(options.jobs or [1000, 100_000]), options.store, options.repeats))


if __name__ == "__main__":
    main()
