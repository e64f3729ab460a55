"""The package as users get it: in a new environment, with only the dependencies that it declares."""

import shutil
import subprocess
import sys

import pytest

from tests.support.needs import PROJECT, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def check(*command):
    subprocess.run(command, check=True)


def as_wheel(source):
    check(sys.executable, "-m", "build", "--wheel", source)
    [wheel] = source.glob("dist/*.whl")
    return wheel


def as_git_url(source):
    git = [program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        check(*git, *step)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_an_installed_treadle_runs_a_job_with_no_setup(site, packaged):
    source, environment = site.folder / "source", site.folder / "environment"
    shutil.copytree(PROJECT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    check(sys.executable, "-m", "venv", "--without-pip", environment)
    check(sys.executable, "-m", "pip", "--python", environment, "install", "--no-compile", packaged(source))
    shutil.rmtree(source)

    site.name_no_cluster()
    command = [environment / "bin/treadle", "run", "--", "sh", "-c", "echo hi; exit 3"]
    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("hi\n", "", 3)
