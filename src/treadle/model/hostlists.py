"""Host lists, as Slurm, pdsh and MPI's launchers write them: `n[1-3,5],gpu[08-09]`."""

import re
from collections.abc import Iterable
from itertools import groupby, product
from typing import Final

from treadle.model.errors import InputError

MAX_HOSTS: Final = 100_000
MAX_LENGTH: Final = 1 << 20
MAX_NAME_LENGTH: Final = 255
_TOO_MANY: Final = f"a list may name at most {MAX_HOSTS:,} hosts"
_NUMBERED: Final = re.compile(r"(.*?)([0-9]{0,15})", re.DOTALL)
_HOST: Final = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])++")
_RANGE: Final = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15}))?")


def fold(names: Iterable[str]) -> str:
    """The order stays, since it gives each node its rank."""
    parts = []
    split = (found.groups() for name in names if (found := _NUMBERED.fullmatch(name)))
    for (prefix, is_numbered), group in groupby(split, lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in group]
        if is_numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            parts += (prefix + number for number in numbers)
    return ",".join(parts)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def expand(text: str) -> list[str]:
    if len(text) > MAX_LENGTH or _HOST.sub("", text).strip(", \t\r\n"):
        raise InputError(f"{text[:80]!r} is not a list of hosts, such as n[1-3,5],login")
    names: list[str] = []
    for host in _HOST.findall(text):
        choices: list[list[str]] = []
        count, length = 1, 0
        for at, piece in enumerate(re.split(r"\[(.*?)\]", host, flags=re.DOTALL)):
            choices.append(_numbers(piece, MAX_HOSTS // count) if at % 2 else [piece])
            count, length = count * len(choices[-1]), length + max(map(len, choices[-1]))
            if length > MAX_NAME_LENGTH:
                raise InputError(f"{host[:80]!r}: a host's name has at most {MAX_NAME_LENGTH} characters")
        if len(names) + count > MAX_HOSTS:
            raise InputError(_TOO_MANY)
        names += map("".join, product(*choices))
    return names


def _numbers(text: str, most: int) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        if not (ends := _RANGE.fullmatch(part.strip())) or int(ends[2] or ends[1]) < int(ends[1]):
            raise InputError(f"{part[:80]!r} is not a range of hosts' numbers, such as 1-3")
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        if len(numbers) + len(span) > most:
            raise InputError(_TOO_MANY)
        numbers += (str(number).zfill(len(ends[1])) for number in span)
    return numbers


def fold_counts(counts: Iterable[float]) -> str:
    """A number for each host, as `2(x3),1`."""
    runs = ((count, len(list(group))) for count, group in groupby(counts))
    return ",".join(f"{count:.12g}" + f"(x{times})" * (times > 1) for count, times in runs)
