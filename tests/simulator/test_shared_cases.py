"""The reference cases: what Hadoop's own scheduler answered, and what the rules call for."""

import json
import os
import subprocess
import sys

import msgspec
import pytest

from tests.support.needs import SHARED, TREADLE, shared
from tests.support.scenarios import simulate

CASES = sorted(str(path.relative_to(SHARED / "cases")) for path in SHARED.glob("cases/*/*"))


@pytest.mark.parametrize("name", CASES)
def test_case_holds(name):
    folder = shared("cases", name)
    result = msgspec.to_builtins(simulate(folder / "scenario.json"))
    for path, wanted in json.loads((folder / "expect.json").read_text()).items():
        found = result
        for key in path.split("/"):
            found = found.get(key, "absent") if isinstance(found, dict) else "absent"
        assert wanted[0] <= found <= wanted[1] if isinstance(wanted, list) else found == wanted, path


@pytest.mark.slow
def test_every_case_holds_through_the_command_line():
    command = [sys.executable, shared("tools", "check-cases"), *(shared("cases", name) for name in CASES)]
    done = subprocess.run(command, env={**os.environ, "TREADLE": TREADLE}, capture_output=True, text=True)
    assert done.stdout == f"{len(CASES)} of {len(CASES)} cases hold\n"
