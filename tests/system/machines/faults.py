"""Three agents, two managers and PostgreSQL under a stream of jobs and a seeded plan of faults. It needs root.

    python -m tests.system.machines.faults --seed 1 --faults 1000

The seed fixes the plan and the jobs; what each fault interrupts is up to the machine's timing.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from tests.support.images import Engines, TinyImage
from tests.support.live import Daemon, eventually
from tests.support.needs import TREADLE
from tests.support.postgres import PostgresServer
from tests.system.machines import ledger
from tests.system.machines.network import ENCLOSURE, Machine, lay_wire
from treadle.client.api import Api
from treadle.client.locate import with_access
from treadle.config.json_file import read_json
from treadle.model.errors import Unreachable
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import JobsQuery, NewWindow, WindowsQuery
from treadle.protocol.files import Access

MANAGERS, AGENTS, DATABASE = ("m1", "m2"), ("n1", "n2", "n3"), "db"
SETTINGS = """
[manager]
port = 8700
node_timeout = 3
cancel_grace = 1
preemption = true
preemption_grace = 1
queues = "{folder}/queues.toml"
[agent]
cgroups = false
prolog = "{folder}/prolog"
epilog = "{folder}/epilog"
scratch = "{folder}/scratch-{name}"
[agent.images]
cache_dir = "{folder}"
engines = {engines}
"""
QUEUES = "[queues.main]\n[queues.runs]\n[queues.spare]\nreclaimable = true\n"
DISK_MIB = 256
CLIENTS, RUNNERS = 4, 2
SETTLING_S = 120
MAX_BACKLOG = 25
"""With no end to the other work, jobs in the spare queue would never start, and so never be preempted."""
STORM, GAP_S, CALM_S = 20, 0.7, 8.0
"""So many faults, that far apart on average, and then a calm in which the cluster can catch up."""
DURATIONS_S = {(0.05, 1.0): 12, (1.0, 6.0): 6, (13.0, 16.0): 1}
"""Ranges and their weights: a blink; about the lease and the node timeout; beyond the silence that ends a link."""
KINDS = {"kill -9": 6, "SIGSTOP": 4, "cut off": 3, "one-way cut": 3, "full disk": 2, "PostgreSQL restart": 1}
ENGINES = {"n1": ["apptainer"], "n2": ["podman"]}
WINDOW_EVERY_S = 20


class Fault(NamedTuple):
    at_s: float
    lasts_s: float
    kind: str
    machine: str
    other: str | None

    def __str__(self):
        return f"{self.kind}: {self.machine}{f' to {self.other}' if self.other else ''}, for {self.lasts_s:.1f} s"

    @property
    def part(self):
        """Faults overlap freely, unless they are in the same part."""
        return self.machine, self.other, "kill -9" if self.kind == "SIGSTOP" else self.kind


def plan(seed, total):
    random, faults, at_s, busy_until = Random(seed), [], 0.0, defaultdict(float)
    while len(faults) < total:
        at_s += random.uniform(0, 2 * GAP_S)
        [kind], [lasts_s] = (random.choices(list(table), list(table.values())) for table in (KINDS, DURATIONS_S))
        machine, other = random.choice([*MANAGERS, *AGENTS, *[DATABASE] * (kind in ("cut off", "full disk"))]), None
        if kind == "PostgreSQL restart":
            machine = DATABASE
        elif kind == "one-way cut":
            machine, other = random.sample([random.choice(MANAGERS), random.choice([*AGENTS, DATABASE])], 2)
        fault = Fault(at_s, random.uniform(*lasts_s), kind, machine, other)
        if busy_until[fault.part] <= at_s:
            busy_until[fault.part] = at_s + fault.lasts_s
            faults.append(fault)
            at_s += CALM_S * (len(faults) % STORM == 0)
    return faults


def random_job(random, name, folder):
    plain = [{}, {}, {"fpgas": 1}, {"fpgas": 1}, {"array": "1-4%2"}, {"count": 3, "gang": True}]
    plain.append({"image": f"{folder}/image.tar"})
    shape = random.choice([*plain, {"queue": "spare", "vcores": 7}, {"nodes": 2}, {"ranks": 2, "vcores": 3}])
    seconds = random.uniform(4, 12) if random.random() < 0.1 else random.uniform(0, 1)
    spec = JobSpec(ledger.command(name, seconds), name, cwd=str(folder), **{"queue": "main", "memory_mib": 64} | shape)
    if spec.is_allocation:
        return replace(spec, command=ledger.script(name, seconds), env={"TREADLE_CLUSTER": f"{folder}/access.json"})
    return spec


class Trial:
    def __init__(self, folder):
        self.folder = folder
        self.acknowledged = []
        self.refused = []
        self.runs = []
        self.complaints = []
        self.daemons = {}
        self._locks = defaultdict(threading.RLock)
        self._over = threading.Event()
        lay_wire()
        names = (*MANAGERS, *AGENTS, DATABASE)
        self.machines = {name: Machine(name, number, folder, DISK_MIB) for number, name in enumerate(names, 1)}
        database = self.machines[DATABASE]
        self.postgres = PostgresServer(database.address, database.prefix, database.disk)
        self.engines = Engines()
        TinyImage().oci_archive(folder / "image.tar")
        (folder / "queues.toml").write_text(QUEUES)
        for hook in (folder / "prolog", folder / "epilog"):
            hook.write_text(ledger.HOOK)
            hook.chmod(0o755)
        store = {"TREADLE_STORE": self.postgres.new_database(), "PGPASSWORD": self.postgres.PASSWORD}
        for name, role in zip(MANAGERS, ("ready", "standby"), strict=True):
            self._add(name, "manager", "--listen", self.machines[name].address, **store).start(role)
        state = self.machines[MANAGERS[0]].disk / "state"
        join, self._access = shutil.copy(state / "join.json", folder), read_json(state / "access.json", Access)
        shutil.copy(state / "access.json", folder)
        for name in AGENTS:
            size = ("--memory", "4G", "--vcores", 8, "--fpgas", "acl0/243:0,acl1/243:1")
            self._add(
                name, "agent", "--join", join, "--name", name, *size, PATH=self.engines.path("apptainer", "podman")
            ).start()

    def run(self, seed, faults):
        with ThreadPoolExecutor(64) as threads:
            clients = [threads.submit(self._submit_jobs, f"{seed}-{number}") for number in range(CLIENTS)]
            clients += (threads.submit(self._run_commands, f"{seed}-{number}") for number in range(RUNNERS))
            clients.append(threads.submit(self._add_windows, seed))
            try:
                began, underway = time.monotonic(), []
                for fault in faults:
                    time.sleep(max(0.0, began + fault.at_s - time.monotonic()))
                    print(time.strftime("%X"), fault, file=sys.stderr, flush=True)
                    underway.append(threads.submit(self._inflict, fault))
                for future in underway:
                    future.result()
            finally:
                self._over.set()
            for future in clients:
                future.result()

    def verdict(self):
        api = Api(with_access(self._access))
        api.connection.patience_s = SETTLING_S
        with suppress(AssertionError):  # The checks below name what is left.
            eventually(lambda: time.sleep(0.5) or not list(api.jobs(JobsQuery())), SETTLING_S)
            eventually(lambda: all(n.state == "up" and not n.out_of_service for n in api.nodes().nodes.values()))
        jobs, lines = {job.id: job for job in api.jobs(JobsQuery(all=True))}, ledger.read(self.folder)
        for name, node in api.nodes().nodes.items():
            if node.state != "up" or node.out_of_service or node.containers:
                self.complaints.append(f"{name} is {node.state}, with {node.containers} tasks: {node.out_of_service}")
        for name, daemon in self.daemons.items():
            self._keep_alive(name)
            if "Traceback" in daemon.log.read_text():
                self.complaints.append(f"a traceback in {daemon.log}")
        starts = [line for line in lines if line.what == "start"]
        attempts = [attempt for job_id in jobs for attempt in api.attempts(job_id)]
        windows = api.windows(WindowsQuery(all=True)).windows.values()
        return {
            "runs": len(self.runs),
            "runs_that_failed_and_said_why": sum((r.code, r.stdout) != (r.truth, ledger.STREAMED) for r in self.runs),
            "steps": len(api.steps(list(jobs))),
            "jobs_in_images": sum(spec.image is not None for _, spec in self.acknowledged),
            "windows": len(windows),
            "preempted": sum(job.preempted for job in jobs.values()),
            "jobs_acknowledged": len(self.acknowledged),
            "submissions_refused": len(self.refused),
            "attempts": len(starts),
            "attempts_after_the_first": sum(line.attempt != "1" for line in starts),
            "epochs": max(json.loads(path.read_text())["epoch"] for path in self.folder.glob("*/*/agent/agent.json")),
            "violations": [
                *ledger.violations(self.acknowledged, jobs, lines),
                *ledger.step_violations(self.acknowledged, jobs, lines),
                *ledger.run_violations(self.runs),
                *ledger.hook_violations(self.folder),
                *ledger.window_violations(windows, attempts),
                *self.complaints,
            ],
        }

    def _add(self, name, *arguments, **env):
        machine, log = self.machines[name], self.folder / f"{name}.log"
        (settings := self.folder / f"{name}.toml").write_text(
            SETTINGS.format(folder=self.folder, name=name, engines=ENGINES.get(name, []))
        )
        files = ("--dir", machine.disk / "state", "--config", settings)
        env = {**os.environ, "PYTHONFAULTHANDLER": "1", **env}
        self.daemons[name] = Daemon(*arguments, *files, log=log, prefix=machine.prefix, env=env)
        return self.daemons[name]

    def _submit_jobs(self, client):
        random, api = Random(client), Api(with_access(self._access))
        for number in count():
            if self._over.wait(random.uniform(0, 4)):
                return
            spec = random_job(random, f"{client}-{number}", self.folder)
            try:
                if len(list(api.jobs(JobsQuery()))) < MAX_BACKLOG:
                    self.acknowledged.append((api.submit(spec), spec))
            except Unreachable:
                self.refused.append(spec)

    def _run_commands(self, seed):
        random = Random(f"{seed}-runs")
        for number in count():
            if self._over.wait(random.uniform(0, 2)):
                return
            name, truth = f"{seed}-run-{number}", random.choice([0, 0, 3])
            options = ("--cluster", self.folder / "access.json", "--name", name, "--queue", "runs", "--memory", "64M")
            command = [TREADLE, "run", *options, "--", *ledger.stream(name, random.uniform(0, 4), truth)]
            done = subprocess.run(command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            self.runs.append(ledger.Run(name, truth, done.returncode, done.stdout, done.stderr))

    def _add_windows(self, seed):
        random, api = Random(f"{seed}-windows"), Api(with_access(self._access))
        while not self._over.wait(random.uniform(0, WINDOW_EVERY_S)):
            with suppress(Unreachable):
                api.add_window(NewWindow((random.choice(AGENTS),), duration_s=random.uniform(1, 4)))

    def _inflict(self, fault):
        machine = self.machines[fault.machine]
        effect = {
            "kill -9": lambda: self._killed(fault.machine),
            "SIGSTOP": lambda: self._frozen(fault.machine),
            "cut off": machine.cut_off,
            "one-way cut": lambda: machine.unheard_by(self.machines[fault.other]),
            "full disk": machine.disk_full,
            "PostgreSQL restart": lambda: self._database_down("immediate" if fault.lasts_s < 0.5 else "fast"),
        }
        with self._locks[fault.part], effect[fault.kind]():
            time.sleep(fault.lasts_s)
        if fault.machine == DATABASE:
            self._start_database()
        elif fault.kind == "full disk":
            time.sleep(2)  # One that failed to start has exited by now.
            self._keep_alive(fault.machine)

    @contextmanager
    def _killed(self, name):
        with self._locks[name]:
            self._keep_alive(name)
            self.daemons[name].kill()
            yield
            self.daemons[name].start(expect=None)

    @contextmanager
    def _frozen(self, name):
        self.daemons[name].process.send_signal(signal.SIGSTOP)
        yield
        self.daemons[name].process.send_signal(signal.SIGCONT)

    @contextmanager
    def _database_down(self, mode):
        with self._locks[DATABASE]:
            if self.postgres.is_running:
                self.postgres.stop(mode)
            yield

    def _start_database(self):
        """On a full disk it may stop by itself, or refuse to start. The end of that fault comes here again."""
        with self._locks[DATABASE], suppress(AssertionError):
            if not self.postgres.is_running:
                self.postgres.start()

    def _keep_alive(self, name):
        """A daemon may refuse to start on a full disk. It is started again, as systemd would."""
        with self._locks[name]:
            if not (daemon := self.daemons[name]).is_running:
                last_words = daemon.log.read_text().strip().rpartition("\n")[2]
                if not (last_words.startswith("treadle: ") and last_words.endswith("No space left on device")):
                    self.complaints.append(f"{name} exited with {daemon.process.returncode}: {last_words}")
                daemon.process.stdout.close()
                daemon.start(expect=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--enclosed-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.enclosed_in is None:
        folder = tempfile.mkdtemp(prefix="treadle-faults-")
        Path(folder).chmod(0o711)  # PostgreSQL does not run as root.
        again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--enclosed-in", folder]
        os.execvp(ENCLOSURE[0], [*ENCLOSURE, *again])
    faults, began = plan(options.seed, options.faults), time.monotonic()
    print(f"logs and the ledger are kept in {options.enclosed_in} unless all is well", file=sys.stderr)
    trial = Trial(options.enclosed_in)
    trial.run(options.seed, faults)
    result = {"faults": Counter(fault.kind for fault in faults), **trial.verdict()}
    print(json.dumps({"seconds": round(time.monotonic() - began), **result}, indent=2))
    trial.engines.close()
    if result["violations"]:
        sys.exit(1)
    for machine in trial.machines.values():
        machine.unmount()
    shutil.rmtree(options.enclosed_in)


if __name__ == "__main__":
    main()
