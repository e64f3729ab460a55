"""What a test needs from outside the project."""

import os
import shutil
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
SHARED = PROJECT.parent / "shared"
TREADLE = str(Path(sys.executable).with_name("treadle"))


def shared(*parts):
    """A path in the reference material that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference material in ../shared")
    return SHARED.joinpath(*parts)


def lacking(what):
    """Skip the test; in CI, which installs all that tests need, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")
