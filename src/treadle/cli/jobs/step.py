"""`treadle step`."""

import sys
from typing import Any

import click
import msgspec

from treadle.cli.jobs.options import options_for, spec_from
from treadle.cli.jobs.submit import COMMAND_ENDS_OPTIONS
from treadle.cli.options import pty_option, with_api
from treadle.client.api import Api
from treadle.client.step import Input, as_step, run_step
from treadle.model.job_spec import MAX_GANG, STEP_OPTIONS

_COUNT = click.IntRange(1, MAX_GANG)


@click.command(context_settings=COMMAND_ENDS_OPTIONS)
@click.option("--ranks", "-n", "count", type=_COUNT, metavar="N", help="Else as many as the allocation has.")
@click.option("--nodes", "-N", type=_COUNT, metavar="N", help="Use so many of its nodes.")
@click.option("--on-node", "on_nodes", multiple=True, metavar="NODE", help="Only on these of its nodes.")
@click.option("--max-per-node", type=_COUNT, metavar="N", help="Of its ranks.")
@options_for(STEP_OPTIONS)
@click.option("--overlap", is_flag=True, help="Start beside other steps, whatever they take.")
@click.option("--keep-going", is_flag=True, help="When a rank fails, let the others run on.")
@click.option("--no-mpi-guard", "mpi_guard", flag_value=False, default=True, help="Let each rank start MPI alone.")
@click.option("--label", "-l", is_flag=True, help="Begin each line of output with its rank.")
@click.option("--input", default="all", metavar="all|none|RANK", help="Who gets standard input; all if not given.")
@pty_option
@click.option("--job", metavar="ID", help="The allocation; else the one that this runs in.")
@click.option("--task", type=click.IntRange(0, 1 << 40), metavar="INDEX", help="Of that job, if several run.")
@click.argument("command", nargs=-1, required=True)
@with_api()
def step(
    api: Api, /, command: tuple[str, ...], count: int | None, label: bool, input: str, pty: bool, **options: Any
) -> None:
    """Run a command's ranks in an allocation, and exit with the highest of their codes.

    Sizes are for each rank. Without --gpus, the ranks on a node share all of the allocation's cards there.

    Example: treadle submit --nodes 2 --gpus 4 --ranks 8 -- treadle step -- python train.py
    """
    shares_vcores = options["vcores"] is None
    spec = spec_from(command, {name: options.pop(name) for name in STEP_OPTIONS} | {"count": count})
    spec = as_step(spec, shares_vcores=shares_vcores, **options)
    sys.exit(run_step(api, spec, label=label, input=_who_reads(input), terminal=pty))


def _who_reads(text: str) -> Input:
    try:
        return msgspec.convert(int(text) if text.isdecimal() else text, Input)  # type: ignore[no-any-return]
    except msgspec.ValidationError:
        raise click.BadParameter("write all, none or the number of a rank", param_hint="--input") from None
