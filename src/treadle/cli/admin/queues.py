"""`treadle queues` and `treadle reload`."""

import time
from collections.abc import Callable
from pathlib import Path

import click
from msgspec.structs import asdict

from treadle.cli.options import FILE, with_api
from treadle.cli.output.printing import json_option, print_fields, print_json, print_table
from treadle.cli.output.tables import (
    local_time,
    percent,
    print_jobs,
    print_queues,
    print_users,
    share_used_text,
    size_text,
    used_text,
)
from treadle.client.api import Api
from treadle.client.console import note
from treadle.config.source import read_source
from treadle.model.errors import InputError
from treadle.model.queue_wording import TERMS, model_use_texts, terms_of, value_text
from treadle.model.queues import ROOT, QueueSpec
from treadle.model.reports import QueueShare, ShareChange
from treadle.model.resources import Size
from treadle.protocol.api import DryReload, QueueDetail, SentFile


@click.command()
@click.argument("name", required=False)
@json_option
@with_api()
def queues(api: Api, name: str | None, as_json: bool) -> None:
    """Show the tree of queues. With a name: that queue's state, its settings and the jobs below it.

    Example: treadle queues etl
    """
    answer = api.queues() if name is None else api.queue(name)
    if as_json:
        print_json(answer)
    elif isinstance(answer, QueueDetail):
        _print_detail(answer)
    else:
        print_queues(answer.queues)
        if answer.users:
            click.echo()
            print_users(answer.users)
        for warning in answer.warnings:
            note(f"warning: {warning}")
        if answer.reload_error:
            note(f"the queue file has changed and was refused: {answer.reload_error}")


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option("--dry-run", is_flag=True, help="Change nothing: show each queue's share now, and as it would be.")
@json_option
@with_api()
def reload(api: Api, file: Path | None, dry_run: bool, as_json: bool) -> None:
    """Read the queue file again now. All of it applies, or none. A changed file is also noticed by itself.

    So try a change in a copy, and give that as FILE, with --dry-run.

    Example: treadle reload --dry-run new.toml
    """
    if file and not dry_run:
        raise InputError(
            f"a FILE can only be tried, with --dry-run; to apply {file}, copy it over the cluster's own queue file, "
            f"or start the cluster again with --queues {file}"
        )
    answer = api.dry_reload(SentFile(file.name, read_source(file)) if file else None) if dry_run else api.reload()
    if as_json:
        print_json(answer)
        return
    if isinstance(answer, DryReload):
        _print_changes(answer.queues)
    for line in (*answer.warnings, "a dry run: nothing was changed" if dry_run else f"reloaded {answer.file}"):
        note(line)


@click.group()
def queue() -> None:
    """Hold or release a whole queue.

    Example: treadle queue hold etl
    """


@queue.command()
@click.argument("name")
@with_api()
def hold(api: Api, name: str) -> None:
    """Start no task in a queue, or below it. It still takes jobs, and what runs goes on.

    Example: treadle queue hold root
    """
    api.hold_queue(name, True)
    note(f"{name} is held")


@queue.command()
@click.argument("name")
@with_api()
def release(api: Api, name: str) -> None:
    """Undo a hold.

    Example: treadle queue release root
    """
    api.hold_queue(name, False)
    note(f"{name} is released")


def _print_changes(changes: dict[str, ShareChange]) -> None:
    columns: dict[str, Callable[[QueueShare], str | None]] = {
        "STATE": lambda queue: queue.state.replace("_", " "),
        "WEIGHT": lambda queue: f"{queue.weight:g}",
        "SHARE": lambda queue: percent(queue.cluster_share),
        "FAIR SHARE": lambda queue: used_text(queue.fair_share),
        "STEADY SHARE": lambda queue: used_text(queue.steady_fair_share),
        "MIN": lambda queue: used_text(queue.min),
        "MAX": lambda queue: size_text(queue.max),
    }

    def cell(change: ShareChange, show: Callable[[QueueShare], str | None]) -> str:
        before, after = ((show(queue) if queue else None) or "none" for queue in (change.before, change.after))
        return f"{before} -> {after}" if before != after else "-" if before == "none" else before

    print_table(
        ["QUEUE", *columns],
        (
            ["  " * path.count(".") + path, *(cell(change, show) for show in columns.values())]
            for path, change in changes.items()
        ),
    )


def _print_detail(detail: QueueDetail) -> None:
    path, queue = next(iter(detail.queues.items()))
    containers = queue.containers
    print_fields(
        [
            ("queue", f"{path} ({'leaf' if queue.leaf else 'parent'}, {queue.state.replace('_', ' ')})"),
            ("weight", f"{queue.weight:g}"),
            ("policy", queue.policy),
            ("minimum", used_text(queue.min)),
            ("maximum", size_text(queue.max)),
            ("GPU models", ", ".join(model_use_texts(queue.gpu_models))),
            ("fair share", f"{size_text(queue.fair_share)} ({percent(queue.cluster_share)} of the cluster)"),
            ("steady share", size_text(queue.steady_fair_share)),
            ("share used", share_used_text(queue)),
            ("allocated", _allocated_text(queue.allocated, containers.allocated)),
            ("pending", _allocated_text(queue.pending, containers.pending)),
            ("reserved", _allocated_text(queue.reserved, containers.reserved)),
            ("available", size_text(queue.available)),
            ("jobs", ", ".join(f"{count} {state}" for state, count in asdict(queue.jobs).items())),
            ("active users", ", ".join(queue.active_users)),
            *((f"user {user}", used_text(size) or "nothing") for user, size in queue.allocated_by_user.items()),
            *_settings(path, detail.settings),
        ]
    )
    if len(detail.queues) > 1:
        click.echo()
        print_queues(detail.queues)
    if detail.jobs:
        click.echo()
        print_jobs(detail.jobs.values(), local_time, time.time())


def _allocated_text(size: Size, containers: int) -> str:
    return f"{size_text(size)} in {containers} container{'s' * (containers != 1)}" if containers else "nothing"


def _settings(path: str, settings: QueueSpec) -> list[tuple[str, object]]:
    inherited = "" if path == ROOT else ", beyond those whom the queues above name"
    shown_above = ("is_parent", "weight", "policy", "minimum", "maximum")
    return [
        (name.removesuffix("_s").replace("_", " "), _setting_text(name, value) + inherited * name.endswith("_acl"))
        for name, value in asdict(settings).items()
        if name not in shown_above and value is not None and (name not in TERMS or name in terms_of(settings))
    ]


def _setting_text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value_text(value, name.endswith("_s"))
