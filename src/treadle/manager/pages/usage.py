"""`/usage`: the hours of any period, and the same as CSV."""

import asyncio
import datetime
from collections.abc import Mapping
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct

from treadle.manager.pages.overview import resources_in
from treadle.manager.pages.visit import PageNumber, Visit, sheet_of
from treadle.manager.usage import COLUMNS, usage_rows
from treadle.manager.usage_tables import USED_HEADINGS, gpu_models_in, usage_csv, used_text
from treadle.model.errors import InputError
from treadle.protocol.api import UsageQuery, UsageRow


class Query(Struct):
    since: datetime.date | None = None
    until: datetime.date | None = None
    by: Literal["user", "queue", "both"] = "user"
    period: Literal["day", "week", "month", "all"] = "all"
    page: PageNumber = 1

    @property
    def is_backwards(self) -> bool:
        return bool(self.since and self.until and self.since > self.until)


async def view(visit: Visit, query: Query) -> dict[str, Any]:
    rows = [] if query.is_backwards else await visit.surveys.get(usage_rows, visit.manager, _asked(query))
    totals = total_hours(rows)
    today = _today()
    month_before_ends = today.replace(day=1) - datetime.timedelta(1)
    return {
        "sheet": sheet_of(rows, query.page),
        "columns": {resource: COLUMNS[resource][0] for resource in resources_with(visit, totals)},
        "totals": totals,
        "used": {name: USED_HEADINGS[name] for name in resources_with(visit, totals) if name in USED_HEADINGS},
        "used_text": used_text,
        "rows": rows,
        "models": {model: sum(row.gpu_hours_by_model.get(model, 0) for row in rows) for model in gpu_models_in(rows)},
        "periods": [
            ("7 days", today - datetime.timedelta(6), None),
            ("This month", today.replace(day=1), None),
            ("Last month", month_before_ends.replace(day=1), month_before_ends),
            ("All time", None, None),
        ],
    }


async def download(visit: Visit, query: Query) -> web.Response:
    if query.is_backwards:
        raise InputError("From is later than To")
    text = await asyncio.to_thread(usage_csv, await usage_rows(visit.manager, _asked(query)))
    name = f"usage-{query.since or 'up'}-to-{query.until or _today()}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    # Without the byte order mark, Excel reads the file in the local code page.
    return web.Response(body=text.encode("utf-8-sig"), content_type="text/csv", charset="utf-8", headers=headers)


def total_hours(rows: list[UsageRow]) -> dict[str, float]:
    return {resource: sum(getattr(row, column) for row in rows) for resource, (column, _) in COLUMNS.items()}


def resources_with(visit: Visit, hours: Mapping[str, float]) -> list[str]:
    """Those that the cluster has, and those that were used before their nodes left."""
    present = resources_in(visit.view)
    return [resource for resource in COLUMNS if resource in present or hours[resource]]


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def _asked(query: Query) -> UsageQuery:
    return UsageQuery(query.since, query.until, query.by, query.period)
