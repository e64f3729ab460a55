"""`treadle simulate`."""

from pathlib import Path

import click
from msgspec.structs import asdict, replace

from treadle.cli.options import FILE
from treadle.cli.output import json_option, note, print_json, print_table
from treadle.cli.progress import progress_bars
from treadle.cli.tables import print_jobs, print_queues
from treadle.config.queue_file import read_queue_file
from treadle.model.errors import InputError
from treadle.scheduling.collector import collect_rarely
from treadle.simulator import report
from treadle.simulator.scenario import Scenario, read_scenario
from treadle.simulator.simulation import Result, play
from treadle.simulator.summary import Course
from treadle.simulator.swf import read_swf


@click.command()
@click.argument("file", type=FILE)
@click.option("--queues", type=FILE, help="A queue file, in place of the scenario's own.")
@click.option("--compare", type=FILE, help="A second queue file: run both, and set them side by side.")
@click.option("--report", "page", type=FILE, metavar="OUT.html", help="Write a page with plots.")
@json_option
def simulate(file: Path, queues: Path | None, compare: Path | None, page: Path | None, as_json: bool) -> None:
    """Run a scenario, or a .swf log, through the real scheduler on a virtual clock.

    Example: treadle simulate examples/two-teams.json --compare new.toml --report change.html
    """
    collect_rarely()
    is_log = file.suffix.lower() == ".swf"
    scenario, warnings = read_swf(file) if is_log else (read_scenario(file), [])
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report writes a page, so its name must end in .html, which {page} does not")
    first = str(queues or scenario.queues or "none")
    scenarios = {first: replace(scenario, queues=str(queues.absolute())) if queues else scenario}
    if compare:
        read_queue_file(compare)  # A mistake in it is better met before the first run.
        scenarios[f"{compare} (compared)"] = replace(scenario, queues=str(compare.absolute()))
    runs = {name: _run(each, file.parent) for name, each in scenarios.items()}
    result, _ = runs[first]
    result.warnings = list(dict.fromkeys(warnings + [text for each, _ in runs.values() for text in each.warnings]))
    courses = {name: course for name, (_, course) in runs.items()}
    if as_json:
        summaries = (course.summary() for course in courses.values())
        print_json(asdict(result) | dict(zip(("summary", "compared"), summaries, strict=False)))
    else:
        for warning in result.warnings:
            note(warning)
        if not (is_log or compare):
            _print_final_state(result)
        print_table(["QUEUE", "QUEUE FILE", *map(str.upper, report.HEADINGS)], report.rows(courses))
    if page:
        try:
            page.write_text(report.page(file.name, courses, result.warnings), "utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"cannot write the report {page}: {error.strerror}") from None


def _run(scenario: Scenario, folder: Path) -> tuple[Result, Course]:
    last_s = scenario.until_s or max((job.submit_s for job in scenario.jobs), default=0)
    with progress_bars() as show:
        simulation = play(scenario, folder, lambda now_s: show("seconds", now_s, last_s) if show else None)
    result = simulation.result()
    return result, simulation.course(result)


def _print_final_state(result: Result) -> None:
    print_queues(result.queues)
    click.echo()
    print_jobs(result.jobs.values(), lambda at_s: f"{at_s:g} s")
    totals = result.totals
    click.echo(
        f"\npreempted {totals.preempted}, reprogrammed {totals.reprogrammed}, refused reloads {totals.refused_reloads}"
    )
    click.echo()
