"""The values of options, in Slurm's spellings and units. Each reader raises `InputError` with what to write instead."""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final, NamedTuple, NoReturn, get_args

from treadle.model.errors import InputError, os_errors_as
from treadle.model.hostlists import MAX_LENGTH, expand
from treadle.model.job_spec import MAX_GANG, Limit, Occasion
from treadle.model.signals import USUAL_WARNING_S, WarningSignal, signal_name

_NUMBER: Final = "([0-9]{1,9})"
_MIB_OF: Final = {"K": 1 / 1024, "": 1, "M": 1, "G": 1 << 10, "T": 1 << 20}
_SECONDS_OF: Final = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_DAY: Final = re.compile(r"(today|tomorrow|[0-9]+[-/.][-/.0-9]+|[0-9]{4,6})(?:[-t ](?=.)|$)")
_HOUR_OF: Final = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
OCCASIONS_OF_MAIL_TYPE: Final[dict[str, tuple[Occasion, ...]]] = {
    "NONE": (),
    "BEGIN": ("start",),
    "END": ("end",),
    "FAIL": ("failure",),
    "TIME_LIMIT": ("failure",),
    "INVALID_DEPEND": ("failure",),
    "ALL": ("start", "end"),
}
_UNSENT_MAIL_TYPES: Final = ("REQUEUE", "STAGE_OUT", "ARRAY_TASKS", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50")


class Cards(NamedTuple):
    number: int
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.model}:{self.number}" if self.model else str(self.number)


def flag(text: str) -> bool:
    return True


def whole(least: int = 1, most: int = 1_000_000) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise InputError(f"write a whole number from {least:,} to {most:,}")
        return int(text)

    return read


priority: Final = whole(1 - (1 << 31), (1 << 31) - 1)


def one_of(*choices: str, advice: str = "") -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise InputError(advice or f"Treadle takes only {' or '.join(filter(None, choices)) or 'no value'} here")
        return text.lower()

    return read


def lacking(advice: str = "") -> Callable[[str], NoReturn]:
    def read(text: str) -> NoReturn:
        raise InputError(f"Treadle does not have this option{advice and f'; {advice}'}")

    return read


def mail_types(text: str) -> list[str]:
    types = list(dict.fromkeys(filter(None, text.upper().split(","))))
    if set(types).difference(OCCASIONS_OF_MAIL_TYPE, _UNSENT_MAIL_TYPES):
        raise InputError("write NONE, or some of BEGIN, END, FAIL and ALL, with commas")
    return [] if "NONE" in types else types


def node_counts(text: str) -> range:
    if not (ends := re.fullmatch(rf"{_NUMBER}(?:-{_NUMBER})?", text)) or not 1 <= int(ends[1]) <= MAX_GANG:
        raise InputError(f"write a number of nodes from 1 to {MAX_GANG:,}, or a range such as 2-4")
    if not (counts := range(int(ends[1]), min(int(ends[2] or ends[1]), MAX_GANG) + 1)):
        raise InputError("a range counts upwards")
    return counts


def memory_mib(text: str) -> int:
    if not (size := re.fullmatch(r"([0-9]{1,15})(?:([KMGT])B?)?", text.upper())):
        raise InputError("write a whole number of megabytes, or one with K, M, G or T, as in 4G")
    return math.ceil(int(size[1]) * _MIB_OF[size[2] or ""])


def time_limit_s(text: str) -> int:
    """Rounded up to minutes, as Slurm does. 0 is no limit."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return 0
    if not (parts := re.fullmatch(rf"(?:{_NUMBER}-)?{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?", text)):
        raise InputError("write MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]")
    days, *clock = parts.groups()
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    seconds = int(days or 0) * 86400 + sum(int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return math.ceil(seconds / 60) * 60


def moment_s(text: str, now: datetime | None = None) -> float:
    """In local time. A time of day that has passed is tomorrow's."""
    now, word = now or datetime.now(), text.lower()
    if later := re.fullmatch(rf"now(?:\+{_NUMBER} ?(?:({'|'.join(_SECONDS_OF)})s?)?)?", word):
        return now.timestamp() + int(later[1] or 0) * _SECONDS_OF[later[2] or "second"]
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    day = _DAY.match(word)
    try:
        moment = _day(day[1] if day else "today", today) + _time_of_day(word[day.end() :] if day else word)
        return (moment + timedelta(days=not day and moment < now)).timestamp()
    except (ValueError, OverflowError):
        raise InputError("write a time such as 16:00, tomorrow, now+2hours or 2030-01-20T12:34") from None


def _day(text: str, today: datetime) -> datetime:
    if text in ("today", "tomorrow"):
        return today + timedelta(days=text == "tomorrow")
    if "-" in text:
        return datetime.strptime(text, "%Y-%m-%d")
    month, day, *year = map(int, re.split(r"[/.]", text) if not text.isdigit() else re.findall("..?", text))
    if len(year) > 1 or (text.isdigit() and len(text) % 2) or (year and 100 <= year[0] < 1970):
        raise ValueError(text)
    if year:
        return datetime(year[0] + 2000 * (year[0] < 100), month, day)
    return datetime(today.year + ((month, day) < (today.month, today.day)), month, day)


def _time_of_day(text: str) -> timedelta:
    if not text or text in _HOUR_OF:
        return timedelta(hours=_HOUR_OF.get(text, 0))
    hours = "%I{}%p" if text.endswith("m") else "%H{}"
    clock = datetime.strptime(text.replace(" ", ""), hours.format(":%M:%S" if text.count(":") == 2 else ":%M"))
    return timedelta(hours=clock.hour, minutes=clock.minute, seconds=clock.second)


def cards(text: str) -> Cards:
    if not (parts := re.fullmatch(rf"(?:([^:,]+):)?{_NUMBER}", text)):
        raise InputError("write a number of GPUs, perhaps after one model, as in a100:2")
    return Cards(int(parts[2]), parts[1])


def resources(text: str) -> dict[str, Cards]:
    """Of `--gres`, by name."""
    found: dict[str, Cards] = {}
    for entry in [] if text.lower() == "none" else text.split(","):
        parts = re.fullmatch(rf"(?:gres[:/])?([^:=]+)(?::([^:=]+?))??(?:[:=]{_NUMBER}([kmgKMG])?)?", entry)
        if not parts or parts[1] in found or (parts[2] and parts[1] not in ("gpu", "fpga")):
            raise InputError("write each resource once, as in gpu:2, gpu:a100:2 or licences:1")
        found[parts[1]] = Cards(int(parts[3] or 1) << 10 * " kmg".index((parts[4] or " ").lower()), parts[2])
    return found


def gpus_per_bound_rank(text: str) -> int:
    """0 where every rank sees all the cards on its node."""
    if not (binding := re.fullmatch(rf"(?:verbose,)?(?:none|single:(1)|per_task:{_NUMBER})", text.lower())):
        raise InputError("Treadle takes only none, single:1 or per_task:N here")
    return int(binding[1] or binding[2] or 0)


def hosts(text: str) -> list[str]:
    """With a slash it is the name of a file."""
    return hosts_in_file(text) if "/" in text else list(dict.fromkeys(expand(text)))


def hosts_in_file(name: str) -> list[str]:
    with os_errors_as("cannot read it"), Path(name).open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_LENGTH + 1)
    if len(text) > MAX_LENGTH or not (names := expand(re.sub(r"#.*", "", text))):
        raise InputError(f"the file must name a node, and have at most {MAX_LENGTH >> 20} MiB")
    return list(dict.fromkeys(names))


def distribution(text: str) -> str:
    """What follows the first word is about cores, to which ranks are not bound."""
    first = re.split("[:,]", text.lower())[0]
    return one_of("block", "cyclic")("block" if first in ("*", "pack", "nopack") else first)


def warning(text: str) -> WarningSignal:
    if not (parts := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.upper())):
        raise InputError("write a signal and a number of seconds, as in USR1@60 or B:USR1@60")
    to_script = "B" in (parts[1] or "")
    return WarningSignal(signal_name(parts[2]), float(parts[3] or USUAL_WARNING_S), "first" if to_script else "steps")


def appends(text: str) -> bool:
    if text.lower() not in ("append", "a", "truncate", "t"):
        raise InputError("write append or truncate")
    return text.lower().startswith("a")


def limits(text: str) -> set[str]:
    names = set(map(one_of("all", "none", *get_args(Limit)), text.split(",")))
    return set(get_args(Limit)) if "all" in names else names


def exclusive(text: str) -> bool:
    if text.lower() not in ("", "1", "yes", "exclusive"):
        raise InputError("a job has its nodes to itself, or shares them with any other; give --exclusive alone")
    return True
