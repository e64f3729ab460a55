"""`treadle slurm-bin`."""

from pathlib import Path

import click

from treadle.cli.options import FILE, chosen_cluster, cluster_option
from treadle.client.console import note
from treadle.client.locate import named_cluster
from treadle.slurm.programs import write_programs


@click.command("slurm-bin")
@click.argument("folder", type=FILE)
@cluster_option
def slurm_bin(folder: Path, cluster: str | None) -> None:
    """Write sbatch, srun, squeue and Slurm's other commands into a folder, for your PATH.

    Example: treadle slurm-bin ~/slurm-bin
    """
    named = named_cluster(chosen_cluster(cluster))
    write_programs(folder, named)
    remembered = f"; where TREADLE_CLUSTER is not set, yours go to {named}" if named else ""
    note(f"now put {folder.absolute()} on PATH for Slurm's commands{remembered}")
