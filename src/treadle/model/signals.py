"""Signals for a job's tasks, and the time that a task has to end in."""

from typing import Annotated, Final, Literal, get_args

from msgspec import Meta, Struct

from treadle.model.errors import InputError, suggestion
from treadle.model.units import MAX_DURATION_S, format_duration, parse_duration_s

SignalName = Literal[
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
]  # fmt: skip
SIGNAL_NAMES: Final[tuple[SignalName, ...]] = get_args(SignalName)
"""By their numbers on Linux, from 1. Only names are sent, and each node uses its own numbers."""
SignalTarget = Literal["all", "first", "steps"]
"""Every process of a task, its first process alone, or the first process of each rank of the steps that run in it."""
Sigterm = Literal["all", "parents"]

USUAL_WARNING_S: Final = 60.0
USUAL_MAX_GRACE_S: Final = 60.0


class WarningSignal(Struct, frozen=True, forbid_unknown_fields=True):
    """Sent to each task some time before its time limit."""

    signal: SignalName
    before_s: Annotated[float, Meta(ge=0, le=MAX_DURATION_S)] = USUAL_WARNING_S
    to: SignalTarget = "first"

    def after_s(self, time_limit_s: float) -> float:
        """From the task's start. Sent at once, it would kill a program that has not set its handler yet."""
        return time_limit_s - self.before_s if self.before_s < time_limit_s else time_limit_s / 2


def signal_name(text: str) -> SignalName:
    """From `USR1`, `sigusr1` or `10`."""
    word = text.strip().upper().removeprefix("SIG")
    for number, name in enumerate(SIGNAL_NAMES, 1):
        if word in (name, str(number)):
            return name
    raise InputError(f"{text[:80]!r} is not a signal, such as USR1 or TERM{suggestion(word, SIGNAL_NAMES)}")


def parse_warning(text: str) -> WarningSignal:
    """`[all:]NAME[@TIME]`"""
    head, at, before = text.partition("@")
    to, _, name = head.rpartition(":")
    before_s = parse_duration_s(before) if at else USUAL_WARNING_S
    targets: tuple[SignalTarget, ...] = get_args(SignalTarget)
    for target in targets:
        if (to.strip().lower() or "first") == target:
            return WarningSignal(signal_name(name), before_s, target)
    raise InputError(f"{to[:80]!r} is not all, first or steps; write USR1@60s for each task's first process")


def warning_notice(warning: WarningSignal | None, time_limit_s: float | None) -> str | None:
    if warning is None or (time_limit_s is not None and warning.before_s < time_limit_s):
        return None
    if time_limit_s is None:
        return f"SIG{warning.signal} is not sent while the job has no time limit"
    when = format_duration(warning.after_s(time_limit_s))
    return f"the time limit is too short for that warning, so SIG{warning.signal} comes after {when}"


def allowed_grace_s(asked_s: float | None, max_grace_s: float | None, usual_s: float, is_preempted: bool) -> float:
    """From SIGTERM to SIGKILL. A queue that sets no cap lets no job keep a preemptor waiting longer than is usual."""
    if max_grace_s is None:
        max_grace_s = usual_s if is_preempted else max(usual_s, USUAL_MAX_GRACE_S)
    return min(usual_s if asked_s is None else asked_s, max_grace_s)


def exit_text(code: int) -> str:
    """As in a shell, a death by a signal cannot be told from an exit with 128 more than its number."""
    is_signal = 128 < code <= 128 + len(SIGNAL_NAMES)
    return f"exited with code {code}" + (f" (SIG{SIGNAL_NAMES[code - 129]})" if is_signal else "")
