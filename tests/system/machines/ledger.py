"""What the tasks of the fault test write, and the checks on it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.needs import TREADLE

# The kernel holds the card's lock for exactly as long as any process of the task lives.
SAY = 'say() { echo "$1 $0 $TREADLE_JOB_ID $TREADLE_TASK_INDEX $TREADLE_ATTEMPT $TREADLE_NODE" >> ledger; }'
TASK = f"""{SAY}
[ -z "$TREADLE_FPGAS" ] || {{ exec 9> "card-$TREADLE_NODE-$TREADLE_FPGAS"; flock -n 9 || say clash; }}
say start
sleep $1
say end
"""
RANK = f"{SAY}; echo before; sleep $1; echo after; say rank$TREADLE_RANK"
# It goes on after a failed step, as careless scripts do. Then it must not pass for a success.
SCRIPT = f"""{SAY}
say start
shown=$("$2" step --label -- sh -c "$3" "$0" "$1") || say failed_step
[ "$(echo "$shown" | sort | xargs)" = "0: after 0: before 1: after 1: before" ] && say whole_output
say end
"""
STREAM = f"{SAY}; say start; for n in 1 2 3 4; do seq $n 4 20000; sleep $1; done; say end; exit $2"
STREAMED = "".join(f"{number}\n" for first in range(1, 5) for number in range(first, 20001, 4))
HOOK = '#!/bin/sh\necho "$TREADLE_CONTAINER" >> "$0.ledger"\n'


class Run(NamedTuple):
    """A `treadle run`, and the code that its command exits with."""

    name: str
    truth: int
    code: int
    stdout: str
    stderr: str


class Line(NamedTuple):
    what: str
    name: str
    job: str
    task: str
    attempt: str
    node: str


def command(name, seconds):
    return ["sh", "-c", TASK, name, f"{seconds:.2f}"]


def script(name, seconds):
    return ["sh", "-c", SCRIPT, name, f"{seconds:.2f}", TREADLE, RANK]


def stream(name, seconds, code):
    return ["sh", "-c", STREAM, name, f"{seconds / 4:.2f}", str(code)]


def read(folder):
    return [Line(*text.split()) for text in (folder / "ledger").read_text().splitlines()]


def violations(acknowledged, jobs, lines):
    """`acknowledged` pairs each id with its `JobSpec`; `jobs` has the cluster's last word on each job, by id."""
    named = {(job_id, spec.name) for job_id, spec in acknowledged} | {(line.job, line.name) for line in lines}
    named |= {(job.id, job.name) for job in jobs.values()}
    for job_id in _repeated(job_id for job_id, _ in named):
        yield f"id reused: {job_id}"
    for name in _repeated(name for _, name in named):
        yield f"one submission became two jobs: {name}"
    for job, task, attempt in _repeated((line.job, line.task, line.attempt) for line in lines if line.what == "start"):
        yield f"launched twice: job {job}, task {task}, attempt {attempt}"
    yield from (f"device held twice: job {line.job} on {line.node}" for line in lines if line.what == "clash")
    yield from (f"never ended: job {job.id}" for job in jobs.values() if not job.state.is_final)

    finished = defaultdict(lambda: defaultdict(set))
    for line in lines:
        if line.what == "end":
            finished[line.job][line.attempt].add(line.task)
    for job_id, spec in acknowledged:
        by_attempt = finished[job_id].values()
        done = max(by_attempt, key=len, default=()) if spec.gang else set().union(*by_attempt)
        if job_id not in jobs:
            yield f"lost: job {job_id} is unknown to the cluster"
        elif jobs[job_id].state != "succeeded" or len(done) != jobs[job_id].tasks.total:
            yield f"lost: job {job_id} is {jobs[job_id].state}, with {len(done)} tasks done. {jobs[job_id].message}"


def step_violations(acknowledged, jobs, lines):
    """In the attempt that succeeded both ranks ran, and the script got all their output or an error."""
    said = defaultdict(lambda: defaultdict(list))
    for line in lines:
        said[line.job][int(line.attempt)].append(line.what)
    for job_id, spec in acknowledged:
        if spec.is_allocation and job_id in jobs and jobs[job_id].state == "succeeded" and said[job_id]:
            last = sorted(said[job_id][max(said[job_id])])
            if not any(
                last == sorted(["start", "rank0", "rank1", how, "end"]) for how in ("whole_output", "failed_step")
            ):
                yield f"wrong step: job {job_id} succeeded with {last}"


def run_violations(runs):
    """It may fail and say why. It must not end as its command did with other output, unless it says so."""
    for run in runs:
        is_explained = "treadle: " in run.stderr and "Traceback" not in run.stderr
        if run.code == run.truth and run.stdout == STREAMED:
            continue
        if run.code == 0 or not is_explained:
            yield f"wrong run: {run.name} exited with {run.code} for {run.truth}, after {len(run.stdout)} bytes"


def hook_violations(folder):
    prologs, epilogs = (set((folder / f"{hook}.ledger").read_text().split()) for hook in ("prolog", "epilog"))
    yield from (f"no epilog: container {container}" for container in sorted(prologs - epilogs))
    yield from (f"scratch left: {path}" for path in folder.glob("scratch-*/*"))


def window_violations(windows, attempts):
    for window in windows:
        for attempt in attempts:
            if attempt.node in window.nodes and max(window.start_s, window.added_s) < attempt.started_at < window.end_s:
                yield f"started in a window: job {attempt.job} on {attempt.node}"


def _repeated(items):
    return sorted(item for item, count in Counter(items).items() if count > 1)
