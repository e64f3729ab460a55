"""One or two simulations as a page that needs no other file, and as rows for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Final, NamedTuple

from treadle.model.units import format_duration
from treadle.simulator.summary import Course, Stretch, area, means

HEADINGS: Final = ["Jobs", "Rejected", "Never started", "Mean wait", "95% wait", "Slowdown", "Utilisation", "Preempted"]
SLICES: Final = 240
QUEUES_DRAWN: Final = 7


class Plot(NamedTuple):
    top: float
    layers: list[str]
    """The points of each queue's outline, stacked in the legend's order, with `top` at the height 100."""


def rows(courses: Mapping[str, Course]) -> Iterator[list[str]]:
    """Each is a queue, the name of a run, then `HEADINGS`. A queue's runs stand together."""
    summaries = {name: course.summary() for name, course in courses.items()}
    for path in sorted(set(chain(*summaries.values())), key=lambda path: path.split(".")):
        for name, queue in ((name, summary[path]) for name, summary in summaries.items() if path in summary):
            counts = (f"{count:,}" for count in (queue.jobs, queue.rejected, queue.never_started))
            waits = ("-" if wait is None else format_duration(wait) for wait in (queue.mean_wait_s, queue.p95_wait_s))
            slowdown = "-" if queue.mean_slowdown is None else f"{queue.mean_slowdown:,.1f}"
            yield [path, name, *counts, *waits, slowdown, f"{queue.utilisation:.1%}", f"{queue.preempted:,}"]


def page(title: str, courses: Mapping[str, Course], warnings: list[str]) -> str:
    """Runs share their axes and their colours, so that the eye can compare them."""
    import jinja2

    leaves = {job.queue for course in courses.values() for job in course.jobs if job.state != "rejected"}
    busiest = sorted(leaves, key=lambda leaf: (-sum(area(c.used.get(leaf, ())) for c in courses.values()), leaf))
    groups = {leaf: [leaf] for leaf in busiest[:QUEUES_DRAWN]}
    if rest := busiest[QUEUES_DRAWN:]:
        groups[f"{len(rest):,} more"] = rest
    end_s = max(course.end_s for course in courses.values())
    figures = {
        "Vcores in use": _plots({name: course.used for name, course in courses.items()}, groups, end_s),
        "Jobs waiting": _plots({name: course.waiting() for name, course in courses.items()}, groups, end_s),
    }
    template = jinja2.Environment(loader=jinja2.PackageLoader("treadle.simulator", ""), autoescape=True).get_template(
        "report.html"
    )
    return template.render(
        title=title,
        warnings=warnings,
        headings=HEADINGS,
        rows=rows(courses),
        legend=groups,
        figures=figures,
        slices=SLICES,
        end=format_duration(end_s),
    )


def _plots(
    runs: Mapping[str, Mapping[str, list[Stretch]]], groups: Mapping[str, list[str]], end_s: float
) -> dict[str, Plot]:
    stacks: dict[str, list[list[float]]] = {}
    for name, by_leaf in runs.items():
        stack = stacks[name] = [[0.0] * SLICES]
        for leaves in groups.values():
            own = means(chain(*(by_leaf.get(leaf, ()) for leaf in leaves)), end_s, SLICES)
            stack.append([below + amount for below, amount in zip(stack[-1], own, strict=True)])
    top = max(max(stack[-1]) for stack in stacks.values()) or 1
    return {name: Plot(top, [_outline(heights, top) for heights in stack[1:]]) for name, stack in stacks.items()}


def _outline(heights: list[float], top: float) -> str:
    steps = (f"{x + side},{100 - 100 * height / top:.1f}" for x, height in enumerate(heights) for side in (0, 1))
    return f"0,100 {' '.join(steps)} {SLICES},100"
