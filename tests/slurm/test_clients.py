"""Real tools that were written for Slurm, and the exact calls of two that cannot be installed here."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.agent.rig import needs_root
from tests.slurm.conftest import QUEUES, with_slurm
from tests.support.live import Site
from tests.support.manual import recipe
from tests.support.needs import PROJECT, TREADLE, lacking, program

pytestmark = [pytest.mark.slow, needs_root, pytest.mark.timeout(600)]
CLIENTS = PROJECT / ".cache/slurm-clients"
SCRIPTS = sorted(Path(__file__).with_name("clients").glob("*.sh"))
RECIPES = {"lightning": "Lightning", "snakemake": "Snakemake", "mpirun-by-steps": "MPI"}
"""These scripts run a section of docs/recipes.md."""


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """Some of the tools listen on every address, so the cluster has a network of its own, where its names resolve."""
    if not (CLIENTS / "installed").exists():
        lacking("the tools that tests/slurm/fetch-clients installs")
    program("mpirun.openmpi"), program("mpirun.mpich")
    site = Site(tmp_path_factory.mktemp("clients"))
    hosts = site.write("hosts", f"127.0.0.1 localhost {os.uname().nodename}\n127.0.1.1 n1\n127.0.1.2 n2\n")
    set_up = f'{program("ip")} link set lo up && mount --bind {hosts} /etc/hosts && exec "$@"'
    alone = [program("unshare"), "--net", "--mount", "sh", "-c", set_up, "sh"]
    queues = site.write("queues.toml", QUEUES)
    manager = site.daemon("manager", "--dir", site.state, "--queues", queues, prefix=alone).start()
    inside = [program("nsenter"), f"--target={manager.process.pid}", "--net", "--mount"]
    for name in ("n1", "n2"):
        joining = "--dir", site.folder / name, "--join", site.state / "join.json", "--name", name
        site.daemon("agent", *joining, "--vcores", 4, "--memory", "4000M", prefix=inside).start()
    yield with_slurm(site), inside
    site.close()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_tool_runs_unchanged(apart, tmp_path, script):
    site, inside = apart
    env = site.env | {"HOME": str(tmp_path), "CLIENTS": str(CLIENTS), "GLOO_SOCKET_IFNAME": "lo"}
    if script.stem in RECIPES:
        (tmp_path / "recipe.sh").write_text(*recipe(RECIPES[script.stem]))
        env["PATH"] = f"{Path(TREADLE).parent}:{os.defpath}"  # Without Slurm's commands.
    with site.visited_from(tmp_path), (tmp_path / "said").open("w") as said:
        command = [*inside, f"--wd={tmp_path}", "bash", script]
        tool = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=said, stderr=said, process_group=0)
        with suppress(subprocess.TimeoutExpired):
            tool.wait(500)
        with suppress(ProcessLookupError):
            os.killpg(tool.pid, signal.SIGKILL)
    assert tool.wait() == 0, (tmp_path / "said").read_text()[-5000:]
