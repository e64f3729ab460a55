"""The `yarn` command of a `hadoop-conf` folder, where it needs no cluster."""

import subprocess
from pathlib import Path

import pytest

from treadle import hadoop


@pytest.mark.parametrize(
    ("command", "ours"),
    [("rmadmin", "reload"), ("top", "top"), ("resourcemanager", "manager"), ("nodemanager", "agent")],
)
def test_a_command_that_is_not_supported_names_treadles_own(command, ours):
    launcher = Path(hadoop.__file__).with_name("yarn.sh")
    done = subprocess.run(["sh", launcher, command], capture_output=True, text=True)
    assert done.returncode == 2 and f"'treadle {ours}" in done.stderr
