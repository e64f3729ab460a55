"""`treadle simulate`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import click
from msgspec.structs import asdict

from treadle.cli.options import FILE, TIMESTAMP, chosen_cluster, cluster_option
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.cli.output.progress import progress_bars
from treadle.cli.output.tables import local_time, print_jobs, print_queues
from treadle.client.console import note
from treadle.model.errors import InputError, os_errors_as
from treadle.model.units import MAX_DURATION_S
from treadle.protocol.history import History
from treadle.scheduling.garbage_collection import collect_the_old_too
from treadle.simulator import report
from treadle.simulator.comparison import Comparison
from treadle.simulator.history_file import save_history
from treadle.simulator.idle_settings import idle_settings
from treadle.simulator.nodes import read_nodes
from treadle.simulator.past import past_of
from treadle.simulator.simulation import Result, Simulation
from treadle.simulator.summary import Course
from treadle.simulator.workloads import Recorded, Scripted, Workload, is_log, read_workload

DEFAULT_WINDOW_S: Final = 7 * 86400


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option("--since", type=TIMESTAMP, help="Of a history: a local date and time, or how long ago; else 7d.")
@click.option("--until", type=TIMESTAMP, help="Of a history: leave out the jobs that were submitted later.")
@click.option("--save", type=FILE, metavar="OUT.json", help="Keep the cluster's history, to give as FILE later.")
@click.option("--queues", type=FILE, help="A queue file, in place of the work's own.")
@click.option("--nodes", type=FILE, help="A file that adds, removes or replaces nodes.")
@click.option("--compare", type=FILE, help="Run again under this queue file, and set the two side by side.")
@click.option("--compare-nodes", type=FILE, help="Run again with this change of nodes; it combines with --compare.")
@click.option("--report", "page", type=FILE, metavar="OUT.html", help="Write a page with plots.")
@cluster_option
@json_option
def simulate(
    file: Path | None,
    since: float | None,
    until: float | None,
    save: Path | None,
    queues: Path | None,
    nodes: Path | None,
    compare: Path | None,
    compare_nodes: Path | None,
    page: Path | None,
    cluster: str | None,
    as_json: bool,
) -> None:
    """Run the cluster's own history through the real scheduler on a virtual clock.

    FILE takes its place: a scenario, a .swf log, or a history that was saved.

    Example: treadle simulate --since 3d --compare new.toml --report change.html
    """
    collect_the_old_too()
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report writes a page, so its name must end in .html, which {page} does not")
    if save and (file or save.suffix.lower() != ".json"):
        raise InputError("--save keeps a live cluster's history, so it takes no FILE, and its name must end in .json")
    if since is not None and until is not None and until < since:
        raise InputError(f"--until is {local_time(until)}, which is before --since, {local_time(since)}")
    workload = _workload(file, cluster, since, until, save)
    # Both are set up first, so that a mistake in the second one's files shows before a long run.
    first_nodes = read_nodes(nodes, workload.nodes) if nodes else workload.nodes
    simulations = {_named([queues, nodes]) or workload.name: workload.set_up(queues, first_nodes)}
    if compare or compare_nodes:
        other_nodes = read_nodes(compare_nodes, first_nodes) if compare_nodes else first_nodes
        simulations[f"{_named([compare, compare_nodes])} (compared)"] = workload.set_up(compare or queues, other_nodes)
    for simulation in simulations.values():
        simulation.keeps_ended = as_json or not (file and is_log(file))  # Nothing else shows a log's jobs one by one.
    runs = {name: _run(simulation, workload) for name, simulation in simulations.items()}
    result, _ = next(iter(runs.values()))
    warnings = [*workload.warnings, *(text for each, _ in runs.values() for text in each.warnings)]
    result.warnings = list(dict.fromkeys(warnings))
    courses = {name: course for name, (_, course) in runs.items()}
    past = workload.past if isinstance(workload, Recorded) else None
    before, *others = simulations.values()
    idle = idle_settings(before, others[0]) if compare else []
    comparison = Comparison(courses, past.course() if past else None, idle)
    if as_json:
        print_json(asdict(result) | _as_json(comparison) | ({"began_at_s": past.began_at_s} if past else {}))
    else:
        for warning in result.warnings:
            note(warning)
        if file and not (past or is_log(file) or len(runs) > 1):
            _print_final_state(result)
        table = report.table(comparison)
        print_table(["QUEUE", "RUN", *map(str.upper, table.headings)], table.rows())
        for finding in report.in_brief(comparison.findings):
            note(finding.message)
    if page:
        title = f"History from {local_time(past.began_at_s)}" if past else str(file and file.name)
        with os_errors_as(f"cannot write the report {page}"):
            page.write_text(report.page(title, comparison, result.warnings), "utf-8", errors="replace")


def _as_json(comparison: Comparison) -> dict[str, object]:
    keys = dict(zip(comparison.simulated, ("summary", "compared"), strict=False))
    summaries = {keys.get(name, "recorded"): summary for name, summary in comparison.summaries.items()}
    changes = {"changes": comparison.changes} if "compared" in summaries else {}
    return {**summaries, **changes, "findings": comparison.findings}


def _workload(
    file: Path | None, cluster: str | None, since_s: float | None, until_s: float | None, save: Path | None
) -> Workload:
    work = read_workload(file) if file else _fetch(cluster, since_s, until_s)
    if isinstance(work, Scripted):
        if (since_s, until_s) != (None, None):
            raise InputError(f"--since and --until are for a cluster's history, which {file} is not")
        return work
    past = past_of(work, since_s or 0, MAX_DURATION_S if until_s is None else until_s)
    if save:
        save_history(save, work)
    return Recorded(past)


def _fetch(cluster: str | None, since_s: float | None, until_s: float | None) -> History:
    from treadle.library.discovery import open_api

    if since_s is None:
        since_s = max(0.0, (time.time() if until_s is None else until_s) - DEFAULT_WINDOW_S)
    api = open_api(chosen_cluster(cluster), create=False)
    return api.history(since_s, MAX_DURATION_S if until_s is None else until_s)


def _named(files: Sequence[Path | None]) -> str:
    return " + ".join(str(file) for file in files if file)


def _run(simulation: Simulation, workload: Workload) -> tuple[Result, Course]:
    last_s = workload.until_s or workload.last_submit_s
    with progress_bars() as show:
        simulation.run_until(workload.until_s, lambda _: show("seconds", simulation.now, last_s) if show else None)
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
