"""Moments and lengths of time, as the reading commands print and take them."""

import os
import re
import time
from datetime import datetime
from typing import Final

from treadle.model.errors import InputError
from treadle.model.units import MAX_DURATION_S, duration_parts
from treadle.slurm.errors import UsageError

_ISO: Final = "%Y-%m-%dT%H:%M:%S"


def moment_text(at_s: float | None, absent: str) -> str:
    if at_s is None:
        return absent
    chosen = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(chosen if "%" in chosen else _ISO, time.localtime(at_s))


def short_duration(seconds: float | None, absent: str = "UNLIMITED") -> str:
    """`5:00`, `2:00:00`, `1-02:00:00`"""
    if seconds is None:
        return absent
    whole = full_duration(seconds)
    return whole if "-" in whole else whole.removeprefix("00:").removeprefix("0")


def full_duration(seconds: float | None, absent: str = "UNLIMITED") -> str:
    """`00:05:00`, `1-02:00:00`"""
    if seconds is None:
        return absent
    days, hours, minutes, rest = (count for count, _ in duration_parts(int(max(0, seconds))))
    return f"{days}-" * bool(days) + f"{hours:02}:{minutes:02}:{rest:02}"


def cpu_duration(seconds: float) -> str:
    """Under an hour it has milliseconds: `01:05.250`."""
    minutes, ms = divmod(round(1000 * seconds), 60_000)
    return f"{minutes:02}:{ms / 1000:06.3f}" if minutes < 60 and (minutes or ms) else full_duration(seconds)


def past_moment(text: str) -> float:
    """As `sacct` reads it: a time with no day is today's, and a day with no year is this year's."""
    from treadle.slurm.values import moment_s  # Late, since most calls name no time.

    now = datetime.now()
    try:
        if text.lower().startswith("now"):
            at_s = moment_s(text.replace("-", "+"), now)
            at_s = 2 * now.timestamp() - at_s if "-" in text else at_s
        else:
            today = now.replace(hour=0, minute=0, second=0, microsecond=0)
            at_s = moment_s(text, today.replace(month=1, day=1) if re.match(r"\d\d?[/.]|\d{4}", text) else today)
    except InputError:
        raise UsageError(
            f"Invalid time specification: {text[:80]}; write it like 2030-01-20T12:34 or now-2days"
        ) from None
    return min(max(0.0, at_s), MAX_DURATION_S)
