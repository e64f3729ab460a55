"""`treadle usage`."""

import sys
from datetime import datetime
from typing import Any

import click

from treadle.cli.options import with_api
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.client.api import Api
from treadle.manager.usage_tables import PLAIN_FIELDS, USED_HEADINGS, gpu_models_in, usage_csv, used_text
from treadle.model.text import printable
from treadle.protocol.api import UsageQuery

DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--since", type=DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=DAY, metavar="YYYY-MM-DD", help="The last day, in UTC.")
@click.option("--by", type=click.Choice(["user", "queue", "both"]), default="both", show_default=True)
@click.option("--period", type=click.Choice(["day", "week", "month", "all"]), default="all", show_default=True)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
@with_api()
def usage(
    api: Api, since: datetime | None, until: datetime | None, as_csv: bool, as_json: bool, **grouping: Any
) -> None:
    """Report the core, memory, GPU and FPGA hours that were allocated, and the part that was used.

    The last columns are the hours of each GPU model.

    Example: treadle usage --by user --period month --csv
    """
    answer = api.usage(UsageQuery(since.date() if since else None, until.date() if until else None, **grouping))
    if as_json:
        print_json(answer)
    elif as_csv:
        sys.stdout.write(usage_csv(answer.usage))
    else:
        models = gpu_models_in(answer.usage)
        plain = [name for name in PLAIN_FIELDS if not name.startswith(("used_", "unmeasured_"))]
        headings = [name.replace("_", " ").upper() for name in (*plain, *USED_HEADINGS.values())]
        headings += map(printable, models)
        rows = (
            [
                *(getattr(row, name) for name in plain),
                *(used_text([row], resource) for resource in USED_HEADINGS),
                *(row.gpu_hours_by_model.get(model, 0.0) for model in models),
            ]
            for row in answer.usage
        )
        print_table(
            headings, ([f"{value:.3f}" if isinstance(value, float) else value for value in row] for row in rows)
        )
