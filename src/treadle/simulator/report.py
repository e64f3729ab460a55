"""Runs side by side: as rows for a terminal, and as a page that needs no other file."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Final, NamedTuple

from treadle.model.queues import ROOT
from treadle.model.units import format_duration
from treadle.simulator.plots import SLICES, figure
from treadle.simulator.summary import Course, QueueSummary, area

QUEUES_DRAWN: Final = 7
RECORDED: Final = "as it happened"
LEAST_CHANGE: Final = 0.005


def _roughly(seconds: float) -> str:
    """In two units."""
    unit_s = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else None
    return format_duration(round(seconds / unit_s) * unit_s if unit_s else seconds)


class Column(NamedTuple):
    heading: str
    field: str
    show: Callable[[float], str] = "{:,}".format
    less_is_better: bool = True
    has_bar: bool = False


COLUMNS: Final = (
    Column("Jobs", "jobs", less_is_better=False),
    Column("Rejected", "rejected"),
    Column("Never started", "never_started"),
    Column("Mean wait", "mean_wait_s", _roughly, has_bar=True),
    Column("95% wait", "p95_wait_s", _roughly, has_bar=True),
    Column("Slowdown", "mean_slowdown", "{:,.1f}".format),
    Column("Utilisation", "utilisation", "{:.1%}".format, less_is_better=False, has_bar=True),
    Column("Preempted", "preempted"),
)
HEADINGS: Final = [column.heading for column in COLUMNS]


class Comparison(NamedTuple):
    simulated: Mapping[str, Course]
    """One run, or two."""
    recorded: Course | None = None

    def courses(self) -> dict[str, Course]:
        return ({RECORDED: self.recorded} if self.recorded else {}) | dict(self.simulated)


class Cell(NamedTuple):
    text: str
    bar_percent: float | None = None
    change: str = ""
    """From the first simulated run."""
    verdict: str = ""


def rows(comparison: Comparison) -> Iterator[list[str]]:
    """Each is a queue, the name of a run, then `HEADINGS`. A queue's runs stand together."""
    for path, runs in _table(comparison).items():
        for name, cells in runs.items():
            yield [path, name, *(cell.text + f" ({cell.change})" * bool(cell.change) for cell in cells)]


def page(title: str, comparison: Comparison, warnings: list[str]) -> str:
    import jinja2

    courses = comparison.courses()
    leaves = {job.queue for course in courses.values() for job in course.jobs if job.queue is not None}
    busiest = sorted(leaves, key=lambda leaf: (-sum(area(c.used.get(leaf, ())) for c in courses.values()), leaf))
    groups = {leaf: [leaf] for leaf in busiest[:QUEUES_DRAWN]}
    if rest := busiest[QUEUES_DRAWN:]:
        groups[f"{len(rest):,} more"] = rest
    end_s = max(course.end_s for course in courses.values())
    used, capacities = ({name: getattr(c, part) for name, c in courses.items()} for part in ("used", "capacity"))
    figures = {
        "Vcores in use": figure(used, groups.values(), end_s, capacities),
        "Jobs waiting": figure({name: c.waiting() for name, c in courses.items()}, groups.values(), end_s, {}),
    }
    table = _table(comparison)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("treadle.simulator", ""), autoescape=True)
    return environment.get_template("report.html").render(
        title=title,
        warnings=warnings,
        headings=HEADINGS,
        table=table,
        whole={name: table[ROOT][name] for name in comparison.simulated if name in table.get(ROOT, ())},
        several=len(courses) > 1,
        legend=list(groups),
        figures=figures,
        slices=SLICES,
        end=_roughly(end_s),
    )


def _table(comparison: Comparison) -> dict[str, dict[str, list[Cell]]]:
    """By queue, then by run."""
    summaries = {name: course.summary() for name, course in comparison.courses().items()}
    first, *compared = comparison.simulated
    queues = [queue for summary in summaries.values() for queue in summary.values()]
    most = {column: max((getattr(queue, column.field) or 0 for queue in queues), default=0) for column in COLUMNS}
    return {
        path: {
            name: [
                _cell(column, summary[path], summaries[first].get(path) if name in compared else None, most[column])
                for column in COLUMNS
            ]
            for name, summary in summaries.items()
            if path in summary
        }
        for path in sorted(set(chain(*summaries.values())), key=lambda path: path.split("."))
    }


def _cell(column: Column, queue: QueueSummary, before: QueueSummary | None, most: float) -> Cell:
    value, former = getattr(queue, column.field), getattr(before, column.field, None)
    if value is None:
        return Cell("-")
    cell = Cell(column.show(value), 100 * value / (most or 1) if column.has_bar else None)
    if former is None or cell.text == column.show(former):
        return cell
    if isinstance(value, int):
        change = f"{value - former:+,}"
    elif column.field == "utilisation":
        change = f"{100 * (value - former):+.1f} pt"
    elif not former:
        change = f"+{cell.text}"
    elif abs(value / former - 1) >= LEAST_CHANGE:
        change = f"{value / former:,.0f}x" if value > 10 * former else f"{value / former - 1:+.0%}"
    else:
        return cell
    verdict = ("better" if value < former else "worse") if column.less_is_better else ""
    return cell._replace(change=change, verdict=verdict)
