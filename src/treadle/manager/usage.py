"""Resource hours: what containers were allocated, for as long as they held it, and what they used of that.

Those that still run are included.
"""

import math
import time
from collections import defaultdict
from datetime import date, timedelta
from functools import cache
from typing import Final

from treadle.manager.loop import Manager
from treadle.manager.slices import in_slices
from treadle.manager.state.recording import GPU_MODEL, MEASURED, USED, usage_of, use_of
from treadle.manager.usage_tables import MEASURABLE
from treadle.model.errors import InputError
from treadle.model.jobs import running_usage
from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES
from treadle.protocol.api import UsageQuery, UsageRow
from treadle.store.batch import UsageKey
from treadle.store.records import Records

FIRST_DAY: Final = date(1970, 1, 1)
COLUMNS: Final = {
    VCORES: ("core_hours", 3600),
    MEMORY: ("memory_gib_hours", 3600 * 1024),
    GPUS: ("gpu_hours", 3600),
    FPGAS: ("fpga_hours", 3600),
}
_FIELDS: Final = {
    **{resource: [column] for resource, column in COLUMNS.items()},
    **{name: [COLUMNS[name], (f"unmeasured_{column}", COLUMNS[name][1])] for name, column in MEASURABLE.items()},
    **{MEASURED + name: [(f"unmeasured_{column}", -COLUMNS[name][1])] for name, column in MEASURABLE.items()},
    **{USED + name: [(f"used_{column}", COLUMNS[name][1])] for name, column in MEASURABLE.items()},
}
"""What each record adds to a row. Hours are unmeasured unless a record says otherwise, as none from format 1 does."""
UNKNOWN_MODEL: Final = "unknown"
PERIOD_FORMATS: Final = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "all": ""}


async def usage_rows(manager: Manager, query: UsageQuery) -> list[UsageRow]:
    first, last = ((query.since or FIRST_DAY) - FIRST_DAY).days, ((query.until or date.max) - FIRST_DAY).days
    if query.since and query.until and query.since > query.until:
        raise InputError(f"since ({query.since}) is later than until ({query.until})")
    await manager.committed()
    entries: dict[UsageKey, float] = defaultdict(float, await manager.store.call(Records.usage, first, last))
    runs, now = dict(manager.view.jobs), time.time()
    async for attempts in in_slices(list(manager.view.attempts.values()), 200):
        for attempt in attempts:
            run, latest = runs[attempt.job], running_usage(attempt, manager.usage)
            used = () if latest is None else use_of(run, attempt, latest, now)
            for entry, seconds in (*usage_of(run, attempt, now), *used):
                entries[entry] += seconds
    rows: dict[tuple[str, ...], UsageRow] = {}
    period_of = cache(lambda day: (FIRST_DAY + timedelta(day)).strftime(PERIOD_FORMATS[query.period]))
    async for some in in_slices(list(entries.items()), 1000):
        for (day, user, queue, resource), seconds in some:
            if first <= day <= last and (resource in _FIELDS or resource.startswith(GPU_MODEL)):
                key = (period_of(day), user if query.by != "queue" else "", queue if query.by != "user" else "")
                _add(rows.setdefault(key, UsageRow(key[0] or None, key[1] or None, key[2] or None)), resource, seconds)
    return [_with_unknown_model(_without_rounding(rows[key])) for key in sorted(rows)]


def _add(row: UsageRow, resource: str, seconds: float) -> None:
    if resource in _FIELDS:
        for column, per_hour in _FIELDS[resource]:
            setattr(row, column, getattr(row, column) + seconds / per_hour)
    else:
        model = resource.removeprefix(GPU_MODEL)
        row.gpu_hours_by_model[model] = row.gpu_hours_by_model.get(model, 0.0) + seconds / 3600


def _without_rounding(row: UsageRow) -> UsageRow:
    for column in MEASURABLE.values():
        if getattr(row, f"unmeasured_{column}") < getattr(row, column) * 1e-9:
            setattr(row, f"unmeasured_{column}", 0.0)
    return row


def _with_unknown_model(row: UsageRow) -> UsageRow:
    """Store format 1 has only the total. What is left of it is listed too, so that the models add up."""
    models = row.gpu_hours_by_model
    if not math.isclose(known := sum(models.values()), row.gpu_hours) and known < row.gpu_hours:
        models[UNKNOWN_MODEL] = models.get(UNKNOWN_MODEL, 0.0) + row.gpu_hours - known
    row.gpu_hours_by_model = dict(sorted(models.items()))
    return row
