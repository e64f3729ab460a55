"""`--iterate`, of `squeue` and `sinfo`."""

import re
import time
from collections.abc import Callable, Mapping

from treadle.slurm.errors import UsageError


def repeat(given: Mapping[str, str | None], show: Callable[[], int]) -> int:
    """Returns the first exit code that is not 0."""
    if "iterate" not in given:
        return show()
    if not re.fullmatch(r"[1-9][0-9]{0,8}", seconds := given["iterate"] or ""):
        raise UsageError(f"--iterate takes a number of seconds, and not {seconds[:80]!r}")
    while not (code := show()):
        print(flush=True)
        time.sleep(int(seconds))
    return code
