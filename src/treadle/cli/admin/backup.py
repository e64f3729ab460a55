"""`treadle backup` and `treadle restore`."""

from contextlib import closing, nullcontext
from pathlib import Path

import click
from click.core import ParameterSource

from treadle.cli.daemons.options import store_option
from treadle.cli.options import FILE, cluster_option, own_directory
from treadle.client.console import note
from treadle.config.json_file import read_json
from treadle.config.state_dir import StateDir
from treadle.model.errors import InputError, os_errors_as
from treadle.protocol.files import Access
from treadle.store import backup as backups
from treadle.store.database import Database
from treadle.store.sqlite import NotAStore, Sqlite


@click.command()
@click.argument("file", type=FILE)
@click.option("--dir", "path", type=FILE, help="A manager's state directory.")
@cluster_option
@store_option
def backup(file: Path, path: Path | None, cluster: str | None, store: str | None) -> None:
    """Copy all of a cluster's records into one file, while it runs. The file holds the cluster's secrets.

    Example: treadle backup monday.backup --dir /var/lib/treadle/manager
    """
    if file.exists():
        raise InputError(f"{file} exists; name a new file")
    directory = StateDir(path) if path else None
    with closing(_source(store, directory, cluster)) as source, os_errors_as(f"cannot write {file}"):
        note(f"saved {backups.back_up(source, file)} jobs in {file}")


@click.command()
@click.argument("file", type=FILE)
@click.option("--dir", "path", type=FILE, help="A new state directory, for a SQLite cluster.")
@store_option
@click.option(
    "--id-gap",
    type=click.IntRange(0, 10**12),
    default=1_000_000,
    show_default=True,
    help="Skip so many job ids, which may have been issued since. 0 if the manager had stopped before the backup.",
)
def restore(file: Path, path: Path | None, store: str | None, id_gap: int) -> None:
    """Fill a new store from a backup. Then start a manager on it; agents keep their tasks.

    Example: treadle restore monday.backup --store postgresql://treadle@db/treadle
    """
    if path and click.get_current_context().get_parameter_source("store") is ParameterSource.ENVIRONMENT:
        store = None
    if (path is None) == (store is None):
        raise InputError("say where to restore: either --dir DIR or --store URL")
    with (
        closing(_backup_in(file)) as source,
        StateDir(path).claimed() if path else nullcontext(),
        closing(Sqlite(StateDir(path).store) if path else _postgres(store or "", create=True)) as target,
    ):
        note(f"restored {backups.restore(source, target, id_gap)} jobs into {target.name}")


def _backup_in(file: Path) -> Database:
    if not file.is_file():
        raise InputError(f"there is no backup file {file}")
    try:
        return Sqlite(file, read_only=True)
    except NotAStore:
        raise InputError(f"{file} is not a backup; give the file as `treadle backup` wrote it") from None


def _source(store: str | None, directory: StateDir | None, cluster: str | None) -> Database:
    # TREADLE_STORE may already name the store that this cluster is to move to.
    if store is None or (directory and directory.store.exists()):
        directory = directory or own_directory(cluster)
        if directory.store.exists():
            return Sqlite(directory.store, read_only=True)
        store = read_json(directory.access, Access).store if directory.access.exists() else None
        if store is None:
            raise InputError(f"{directory.path} is not a manager's state directory")
    return _postgres(store, create=False)


def _postgres(url: str, create: bool) -> Database:
    from treadle.store.postgres import Postgres

    return Postgres(url, create=create)
