"""`JobOptions`, made from the table of job options.

Type checkers cannot run this, so they read `job_options.pyi`, which `python -m tests.promises.surface` writes from it.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypedDict

from treadle.model.job_spec import OPTIONS

_TYPE_OF_KIND = {
    "flag": bool,
    "int": int,
    "positive": int,
    "number": float,
    "memory": int | str,
    "duration": float | str | timedelta,
    "time_limit": float | str | timedelta,
    "signal": str,
    "moment": str | datetime | timedelta,
    "text": str,
    "argument": str,
    "bytes": bytes,
    "names": str | Sequence[str],
    "job_ids": str | Sequence[str],
    "words": str | Sequence[str],
    "labels": Mapping[str, str],
    "amounts": Mapping[str, int],
    "variables": Mapping[str, str],
    "grid": Mapping[str, Iterable[object]],
    "values": Iterable[object],
    "directory": str | PathLike[str],
    "file": str | PathLike[str],
    "image": str | PathLike[str],
    "mounts": str | Sequence[str],
}
_TYPES = {
    keyword: Literal[option.kind] if isinstance(option.kind, tuple) else _TYPE_OF_KIND[option.kind]
    for keyword, (_, option) in OPTIONS.items()
}

JobOptions = TypedDict("JobOptions", _TYPES, total=False)
JobOptions.__doc__ = 'The options of `treadle submit`. Memory is MiB or text like "4G"; a time is seconds or like "2h".'
