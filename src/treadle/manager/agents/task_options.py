"""The fields of a launch that say how a task's streams are opened, its script is run, and it is stopped."""

import re
from collections.abc import Callable
from typing import Any, Final

from treadle.cluster.job_view import JobView
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Submission
from treadle.model.signals import Sigterm

_OWN_FILE: Final = re.compile(r"(?<![${])\{(task|id)(:[0-9]+)?\}")
_OWN_FILE_IN_STEP: Final = re.compile(r"(?<![${])\{rank(:[0-9]+)?\}")


def task_options(run: JobView, usual_grace_s: float, fill: Callable[[str], str]) -> dict[str, Any]:
    """`fill` makes this task's path from a pattern."""
    spec = run.submission.spec
    written = [pattern for pattern in (spec.output, spec.error) if pattern] if spec.truncate_output else []
    truncate: dict[str, str] = {}
    for pattern in written:
        truncate[fill(pattern)] = truncate.get(fill(pattern)) or _sharers(run.submission, pattern)
    return {
        "output": spec.output and fill(spec.output),
        "error": spec.error and fill(spec.error),
        "input_file": spec.input_file and fill(spec.input_file),
        "truncate": truncate,
        "notes_stop": spec.notes_stop,
        "script": spec.script,
        "script_word": spec.script_word,
        "warning": spec.warning,
        "grace_s": run.grace_s(usual_grace_s),
        "sigterm": sigterm_of(spec),
    }


def sigterm_of(spec: JobSpec) -> Sigterm:
    return spec.sigterm or ("all" if spec.grace_s is None else "parents")


def _sharers(submission: Submission, pattern: str) -> str:
    """A name for the tasks that may share that file, unlike any other job's. Empty if each has its own."""
    is_own = submission.tasks == 1 or (_OWN_FILE_IN_STEP if submission.spec.step else _OWN_FILE).search(pattern)
    return "" if is_own else f"{submission.id}@{submission.submitted_at}"
