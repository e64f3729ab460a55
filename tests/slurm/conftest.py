import subprocess

import pytest

from tests.support.live import PATIENCE_S, Site

QUEUES = 'placement = [{ rule = "specified", create = false }, { rule = "default", queue = "main" }]\n[queues.main]\n'


def with_slurm(site):
    """Puts Slurm's commands on the site's PATH."""
    site("slurm-bin", site.folder / "slurm-bin")
    site.env = {name: value for name, value in site.env.items() if not name.startswith(("SLURM", "SBATCH_"))}
    site.env["PATH"] = f"{site.folder / 'slurm-bin'}:{site.env['PATH']}"
    return site


def two_nodes(folder, queues=QUEUES):
    """n1 and n2, of 4 vcores and 4000 MiB each."""
    site = Site(folder)
    site.manager("--queues", site.write("queues.toml", queues))
    for name in ("n1", "n2"):
        site.agent(name, "--memory", "4000M")
    return with_slurm(site)


@pytest.fixture(scope="session")
def slurm_site(tmp_path_factory):
    site = two_nodes(tmp_path_factory.mktemp("slurm"))
    yield site
    site.close()


@pytest.fixture
def lab(slurm_site, tmp_path):
    """A fresh folder on an idle cluster of two nodes, with one queue, `main`, and Slurm's commands on the PATH."""
    with slurm_site.visited_from(tmp_path) as site:
        site.env = slurm_site.env | {"HOME": str(tmp_path)}
        yield site


@pytest.fixture
def bash(lab):
    """Runs a line in that folder, and checks its exit code."""

    def run(script, code=0):
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=lab.folder,
            env=lab.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    return run
