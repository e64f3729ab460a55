"""Times to come, as people type and read them: in the local zone, and never guessed."""

import re
import time
from datetime import UTC, datetime

from treadle.model.errors import InputError
from treadle.model.units import MAX_DURATION_S, parse_duration_s


def parse_date_and_time(text: str) -> float:
    """`2026-03-01T09:00` or `2026-03-01 09:00`, with an offset such as `+01:00` or `Z` if it is not local."""
    typed = text.strip().upper()
    # Python would read more, and some of it wrongly: `2026-03-01+02:00` as two o'clock, and `09.30` as 0.3 s past nine.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)? ?(Z|[+-]\d\d(:?[0-5]\d)?)?", typed, re.ASCII):
        raise InputError(f"{text!r} is not a date and time; write it like 2026-03-01T09:00 or 2026-03-01T09:00+01:00")
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=[Z+-])", "", typed))
        first, second = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{text!r} is not a date and time: {error}") from None
    if not 0 <= first <= MAX_DURATION_S:
        raise InputError(f"{text!r} is outside the years 1970 to 2069")
    if first > second:
        raise InputError(f"there is no {text!r} here: the clocks skip it")
    if first < second:
        choices = (datetime.fromtimestamp(at_s, UTC).astimezone().isoformat() for at_s in (first, second))
        raise InputError(f"{text!r} comes twice here, as the clocks go back; write {' or '.join(choices)}")
    return first


def parse_start(text: str) -> float | None:
    """A date and time, a delay such as `2h`, or `now`, which is `None`."""
    typed = text.strip().lower().removeprefix("+")
    if typed == "now":
        return None
    if re.match(r"\d{4}-\d", typed):
        return parse_date_and_time(text)
    # Without units, `9:00:00` could be a time of day, and `3-1` a date.
    if not re.fullmatch(r"[\d.][^:-]*[a-z]", typed) or typed.endswith(("am", "pm")):
        raise InputError(f"{text!r} is not a start; write now, a delay like 2h, or a date and time: 2026-03-01T09:00")
    return time.time() + parse_duration_s(typed)


def zoned_time(at_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at_s))
