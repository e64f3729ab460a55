"""Keeps a small cluster in today's formats: `python -m tests.promises.store_a_cluster NAME`.

Run it once for each new format, and never again for an old one: every later version must open what it left.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.live import Site, eventually
from tests.support.needs import TREADLE
from treadle.model.dependencies import Dependency
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import NewWindow

STORED = Path(__file__).with_name("stored")
QUEUES = '[queues.etl]\nweight = 2\n[queues.adhoc]\nmax = "50%"\n'
SETTINGS = '[manager]\nkeep_jobs = "3000d"\nkeep_audit = "3000d"\n[agent]\ncgroups = false\n'
KEPT = ["treadle.db", "agent/agent.json", "agent/containers", "agent/logs"]


def start(site):
    return site.up("--queues", site.write("queues.toml", QUEUES), "--config", site.write("settings.toml", SETTINGS))


def fill(site):
    api = site.api

    def submit(script, **fields):
        return api.submit(JobSpec(["sh", "-c", script], cwd="/", queue="etl", **fields))

    api.wait(submit("echo out; echo err >&2", name="größe"))
    api.wait(submit("exit 3", retries=1))
    api.wait(submit("echo {lr}", grid={"lr": ["0.1", "0.01"]}))
    held = submit("echo $GREETING", hold=True, env={"GREETING": "kept"})
    submit("true", after=(held,))
    api.label("n0", {"disk": "ssd"})
    site.release("running")
    submit("echo began; while [ -e $FLAG ]; do sleep 0.1; done; exit 7", env={"FLAG": str(site.folder / "running")})
    eventually(lambda: list(site.state.glob("agent/logs/6/*/stdout*")))


def fill_in_what_came_later(site):
    """Jobs 7 to 12, of which 8 and 9 are the ids of 7's tasks, and 10 is a step; and a window."""
    (link := site.folder / "treadle").symlink_to(TREADLE)  # So that no path of this clone is stored.
    api, script = site.api, f"[ $TREADLE_TASK_INDEX = 1 ] || {link} step -- echo rank"
    env = {"TREADLE_CLUSTER": str(site.state)}
    api.wait(api.submit(JobSpec(["sh", "-c", script], cwd="/", queue="etl", ranks=2, count=2, throttle=1, env=env)))
    depends = ((Dependency("4", "end"),),)
    api.submit(JobSpec(["job.sh"], cwd="/", queue="etl", script=b"#!/bin/sh\necho copied\n", depends=depends))
    api.cancel(api.submit(JobSpec(["true"], cwd="/", queue="etl", count=3, hold=True)), tasks="1")
    api.add_window(NewWindow(("n0",), start_s=3e9, duration_s=60, users=("root",), reason="kept"))


def main(name):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        daemon = start(site)
        fill(site)
        fill_in_what_came_later(site)
        daemon.stop()
        # This task ends while no daemon runs, so its outcome is in the agent's record alone.
        (site.folder / "running").unlink()
        eventually(lambda: any('"exit_code":7' in path.read_text() for path in site.state.glob("agent/containers/*")))
        with closing(sqlite3.connect(site.state / "treadle.db")) as store:
            store.execute("VACUUM")  # Its reserve of empty pages.
        for part in KEPT:
            (STORED / name / part).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (site.state / part).is_dir() else shutil.copy)(site.state / part, STORED / name / part)


if __name__ == "__main__":
    main(sys.argv[1])
