"""Each script in `cases` must print what it printed on Slurm 22.05, which is in the `.out` file beside it."""

import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CASES = sorted(Path(__file__).with_name("cases").glob("*.sh"))


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_as_on_slurm(bash, case):
    done = bash(f"mkdir empty && cd empty && bash {shlex.quote(str(case))}; true")
    assert done.stdout == case.with_suffix(".out").read_text(), done.stderr
