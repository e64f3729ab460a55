"""Compiles the scheduler's hot modules with mypyc.

An editable install gets plain Python, as does a machine with no C compiler, or TREADLE_COMPILE=0.
Before adding a module here, mind what mypyc changes:
- A class loses its annotations, so msgspec would stop validating it.
- A generator expression becomes a list, unless `any`, `all`, `sum` or `next` takes it directly.
- Arguments are checked against their annotations: a float is no int, and a list no tuple.
- Python code cannot subclass a class, nor copy one whose `__init__` needs arguments.
"""

import os
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.errors import CCompilerError, ExecError, PlatformError

HOT_MODULES = [
    "model/resources",
    *(f"scheduling/{name}" for name in ("passes", "scheduler", "sparse", "tags", "work")),
    *(f"scheduling/queues/{name}" for name in ("heap", "order", "schedulable", "tree")),
    *(f"scheduling/nodes/{name}" for name in ("index", "node")),
    *(
        f"scheduling/placement/{name}"
        for name in (
            "calendar",
            "domains",
            "feasibility",
            "footprints",
            "fragmentation",
            "gangs",
            "ledger",
            "maximums",
            "placer",
            "plan",
            "quotas",
            "vacancies",
        )
    ),
    *(f"scheduling/backlog/{name}" for name in ("admission", "backlog", "entry", "limits", "locality", "shape_groups")),
    *(
        f"scheduling/backfill/{name}"
        for name in ("choice", "contests", "earliest_start", "line", "overtaking", "reservation", "reservations")
    ),
    *(
        f"scheduling/preemption/{name}"
        for name in ("nominations", "policies", "policy", "preemptor", "ranking", "standing", "victims")
    ),
    *(f"scheduling/shares/{name}" for name in ("demand", "pools", "scales", "shares")),
]


def can_compile() -> bool:
    """Python's own headers are often missing where a compiler is not."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <Python.h>\n")
        probe = Distribution({"ext_modules": [Extension("probe", [str(source)])]}).get_command_obj("build_ext")
        probe.build_lib = probe.build_temp = folder
        probe.ensure_finalized()
        try:
            probe.run()
        except (CCompilerError, ExecError, PlatformError):
            return False
    return True


def extensions() -> list[Extension]:
    if "bdist_wheel" not in sys.argv:
        return []
    if os.environ.get("TREADLE_COMPILE") == "0" or not can_compile():
        return []
    from mypyc.build import mypycify

    files = [f"src/treadle/{module}.py" for module in HOT_MODULES]
    options = ["--config-file=", "--follow-imports=silent", "--cache-dir=build/mypy"]
    return mypycify([*options, *files], opt_level="1", debug_level="0", group_name="treadle.hot")


setup(ext_modules=extensions())
