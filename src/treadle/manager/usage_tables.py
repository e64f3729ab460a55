"""Usage as a table and as CSV, for the command line and the pages."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Final

from treadle.model.resources import GPUS, MEMORY, VCORES
from treadle.protocol.api import UsageRow

PLAIN_FIELDS: Final = tuple(name for name in UsageRow.__struct_fields__ if name != "gpu_hours_by_model")
MEASURABLE: Final = {VCORES: "core_hours", MEMORY: "memory_gib_hours", GPUS: "gpu_hours"}
"""Each of these columns has a `used_` and an `unmeasured_` one."""
USED_HEADINGS: Final = {VCORES: "Cores used", MEMORY: "Memory used", GPUS: "GPUs used"}


def used_text(rows: Sequence[UsageRow], resource: str) -> str | None:
    """The part of the measured hours that was used, and how many those are if much was not measured."""
    column = MEASURABLE[resource]
    held, used, unmeasured = (sum(getattr(row, kind + column) for row in rows) for kind in ("", "used_", "unmeasured_"))
    if not held:
        return None
    if (measured := held - unmeasured) <= held * 1e-9:
        return "unknown"
    return f"{used / measured:.0%}" + (f" of {measured:.3f} h" if unmeasured > held / 20 else "")


def gpu_models_in(rows: Iterable[UsageRow]) -> list[str]:
    return sorted({model for row in rows for model in row.gpu_hours_by_model})


def _cells_of(row: UsageRow, models: Iterable[str]) -> list[str | float | None]:
    """Its plain fields, and then the hours of each model."""
    return [*(getattr(row, name) for name in PLAIN_FIELDS), *(row.gpu_hours_by_model.get(each, 0.0) for each in models)]


def usage_csv(rows: Sequence[UsageRow]) -> str:
    text, models = io.StringIO(), gpu_models_in(rows)
    headings = [*PLAIN_FIELDS, *(f"gpu_hours:{model}" for model in models)]
    csv.writer(text).writerows([headings, *(map(_cell, _cells_of(row, models)) for row in rows)])
    return text.getvalue()


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    # A spreadsheet would run a name that starts like a formula.
    return f"'{value}" if str(value).startswith(("=", "+", "-", "@", "\t", "\r")) else str(value or "")
