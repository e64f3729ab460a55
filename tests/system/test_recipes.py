"""docs/recipes.md, run as it is written. tests/slurm/clients has MPI, Snakemake and Lightning."""

import os
import pickle
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.live import PATIENCE_S, eventually
from tests.support.manual import recipe
from tests.support.needs import PROJECT, TREADLE, lacking, program

pytestmark = pytest.mark.slow
CONDA_ENVIRONMENT = PROJECT / ".cache/apptainer"


def run(command, folder, env):
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=folder, env=env, timeout=2 * PATIENCE_S, **streams)


def bash(site, script):
    return run(["bash", "-ec", script], site.folder, site.env | {"PATH": f"{Path(TREADLE).parent}:{site.env['PATH']}"})


def test_conda_environments(cluster):
    program("micromamba")
    if not CONDA_ENVIRONMENT.exists():
        lacking("the environment that tests/agent/images/fetch-engines makes")
    (ml := cluster.folder / "mamba/envs/ml").parent.mkdir(parents=True)
    ml.symlink_to(CONDA_ENVIRONMENT)
    cluster.env = {name: value for name, value in cluster.env.items() if not name.startswith(("CONDA", "MAMBA"))}
    cluster.env["MAMBA_ROOT_PREFIX"] = str(cluster.folder / "mamba")
    # A program of the environment's, and a variable that one of its packages sets on activation.
    cluster.write("train.py", "import os, shutil\nprint(shutil.which('apptainer'), os.environ['XML_CATALOG_FILES'])")
    before, inside = recipe("Conda environments")
    (hook,) = re.findall(r"(?m)^eval .*\n", inside)
    for script in (hook + before, hook + inside):
        done = bash(cluster, script)
        assert done.returncode == 0, done.stderr
        found, catalog = done.stdout.split()[:2]
        assert Path(found).samefile(CONDA_ENVIRONMENT / "bin/apptainer")
        assert catalog.endswith("etc/xml/catalog")
    without_hook = bash(cluster, hook + inside.replace(hook, ""))
    assert (without_hook.returncode, "shell init" in without_hook.stdout + without_hook.stderr) == (1, True)


MODEL = """
import sys, time
from pathlib import Path

STEPS = 250

def train_one_step(state):
    state = [*(state or []), len(state or []) + 1]
    if len(state) in (3, 150):
        Path(f"at-{len(state)}").write_text("waiting")
        while not sys.modules["__main__"].received:
            time.sleep(0.02)
    return state
"""


def test_checkpoints(cluster):
    cluster.write("model.py", MODEL)
    job = bash(cluster, *recipe("Checkpoints")).stdout.strip()
    cluster.written("at-3")
    eventually(lambda: "starting at step 0" in cluster("logs", job).stdout)
    cluster("requeue", job)  # As a preemption does, this sends SIGTERM.
    cluster.written("at-150")
    cluster("signal", job, "USR1", "--first")  # As the warning would, nearly twelve hours on.
    cluster("wait", job)
    assert re.findall(r"starting at step (\d+)", cluster("logs", job).stdout) == ["0", "3", "150"]
    assert pickle.loads((cluster.folder / f"checkpoint-{job}").read_bytes()) == (250, list(range(1, 251)))


def test_a_nightly_job(site):
    units = [site.write(text.split()[1], text) for text in recipe("A nightly job")]
    (site.folder / "venv").symlink_to(Path(TREADLE).parents[1])
    (site.folder / "reports").mkdir()
    site.write("reports/report.sh", "#!/bin/sh\necho report $TREADLE_JOB_ID; exit 3\n").chmod(0o755)
    site.name_no_cluster()
    env = {name: site.env[name] for name in ("HOME", "TMPDIR", "TREADLE_SITE")} | {"PATH": os.defpath}

    verify = [program("systemd-analyze"), "--user", "--man=no", "verify", *units]
    verified = run(verify, site.folder, env | {"XDG_RUNTIME_DIR": str(site.folder)})
    # It only warns of a line that it cannot read, and it also speaks of the machine's own units.
    assert (verified.returncode, "nightly." in verified.stderr) == (0, False), verified.stderr

    service = dict(re.findall(r"(?m)^(\w+)=(.*)", units[1].read_text().replace("%h", str(site.folder))))
    done = run(shlex.split(service["ExecStart"]), service["WorkingDirectory"], env)
    assert (done.returncode, done.stdout) == (3, "report 1\n"), done.stderr
