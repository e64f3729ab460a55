"""`treadle simulate`."""

from pathlib import Path

import click

from treadle.cli.output import json_option, note, print_json
from treadle.cli.progress import progress_bars
from treadle.cli.tables import print_jobs, print_queues
from treadle.scheduling.collector import collect_rarely


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def simulate(file: Path, as_json: bool) -> None:
    """Run a scenario through the real scheduler, on a virtual clock.

    Example: treadle simulate examples/two-teams.json
    """
    from treadle.simulator import scenario, simulation

    collect_rarely()
    given = scenario.read_scenario(file)
    with progress_bars() as show:
        result = simulation.simulate(
            given, file.parent, lambda now_s: show("seconds", now_s, given.until_s) if show else None
        )
    if as_json:
        print_json(result)
        return
    for warning in result.warnings:
        note(warning)
    print_queues(result.queues)
    click.echo()
    print_jobs(result.jobs.values(), lambda at_s: f"{at_s:g} s")
    totals = result.totals
    click.echo(
        f"\npreempted {totals.preempted}, reprogrammed {totals.reprogrammed}, refused reloads {totals.refused_reloads}"
    )
