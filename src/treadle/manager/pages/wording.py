"""Amounts and times as the pages show them: rounded, to be taken in at a glance."""

import datetime
from typing import Final

from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES, Size, scale_of
from treadle.model.units import duration_parts

TITLES: Final = {VCORES: "Cores", MEMORY: "Memory", GPUS: "GPUs", FPGAS: "FPGAs"}
_UNITS: Final = {VCORES: "core", GPUS: "GPU", FPGAS: "FPGA"}


def number(value: float) -> str:
    places = 0 if value >= 100 else 1 if value >= 1 else 3 if value < 0.01 else 2
    text = f"{value:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'s' * (count != 1)}"


def figure(value: float, resource: str) -> str:
    """In a user's units, for a place whose heading names the resource."""
    if resource != MEMORY:
        return number(value)
    for unit in ("MiB", "GiB", "TiB"):
        if value < 1024:
            return f"{number(value)} {unit}" if value else "0"
        value /= 1024
    return f"{number(value)} PiB"


def amount(inner: float, resource: str) -> str:
    """As `figure`, from the scheduler's units."""
    return figure(inner / scale_of(resource), resource)


def size(amounts: Size) -> str:
    parts = []
    for name in sorted(amounts, key=lambda name: name != VCORES):
        if value := amounts[name]:
            text = counted(value, _UNITS[name]) if name in _UNITS else figure(value, name)
            parts.append(text if name in TITLES else f"{text} {name}")
    return " · ".join(parts)


def duration(seconds: float) -> str:
    """Its two largest units."""
    if seconds < 10:
        return f"{round(max(0.0, seconds), 1):g}s"
    parts = duration_parts(int(seconds))
    first = next(place for place, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def utc(at_s: float) -> str:
    return datetime.datetime.fromtimestamp(at_s, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def percent(part: float, whole: float) -> float:
    """Within 0 to 100, for drawing."""
    return round(min(100.0, max(0.0, 100 * part / whole)), 2) if whole > 0 else 0.0
