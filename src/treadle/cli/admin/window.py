"""`treadle window`: keeping nodes for a time, for maintenance or for some users."""

from collections.abc import Iterable

import click

from treadle.cli.options import Parsed, with_api
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.client.api import Api
from treadle.client.console import note
from treadle.client.times import parse_date_and_time, parse_start, zoned_time
from treadle.model.errors import InputError
from treadle.model.node_wording import kept_for
from treadle.model.reports import WindowReport
from treadle.model.units import parse_duration_s
from treadle.protocol.api import NewWindow, WindowsQuery


def _parse_length(text: str) -> float:
    if text.strip().replace(".", "").isdigit():
        raise InputError(f"{text!r} needs a unit; write it like 90m or 2h")
    if not (seconds := parse_duration_s(text)):
        raise InputError("a window must end after it starts")
    return seconds


@click.group()
def window() -> None:
    """Keep nodes for a time, for maintenance or for some users.

    Example: treadle window add gpu1 gpu2 --start 2h --duration 30m
    """


@window.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option(
    "--start",
    "start_s",
    type=Parsed("when", parse_start),
    default="now",
    show_default=True,
    help="A local date and time, such as 2026-03-01T09:00, or a delay, such as 2h.",
)
@click.option("--end", "end_s", type=Parsed("when", parse_date_and_time), help="A local date and time.")
@click.option("--duration", "duration_s", type=Parsed("time", _parse_length), help="In place of --end.")
@click.option("--user", "--users", "users", metavar="NAME,...", multiple=True, help="Who may run in it; else nobody.")
@click.option("--reason", default="", help="Shown to everyone.")
@json_option
@with_api()
def add(
    api: Api,
    nodes: tuple[str, ...],
    start_s: float | None,
    end_s: float | None,
    duration_s: float | None,
    users: tuple[str, ...],
    reason: str,
    as_json: bool,
) -> None:
    """Add a window. Others' tasks start there before it only if their time limit ends by its start.

    It kills nothing, and says which tasks may still be running when it starts.

    Example: treadle window add gpu1 gpu2 --start 2026-03-01T09:00 --duration 4h --reason "new drivers"
    """
    if (end_s is None) == (duration_s is None):
        raise InputError("give one of --end and --duration")
    names = tuple(name.strip() for listed in users for name in listed.split(","))
    if not all(names):
        raise InputError("--user has an empty name; for maintenance, leave it out")
    added = api.add_window(NewWindow(nodes, start_s, end_s, duration_s, names, reason))
    for warning in added.warnings:
        note(f"warning: {warning}")
    if as_json:
        print_json(added)
        return
    _print_windows([added.window])
    if added.window.state == "planned":
        whose = "others' jobs" if names else "jobs"
        note(f"{whose} with no time limit keep off these nodes from now on; a queue's default_run_time gives them one")
    if added.overlaps:
        note(f"it overlaps window {', '.join(added.overlaps)}; where they meet, a task must be allowed by each")
    if not added.still_running:
        note("no task that runs now will be in its way")
        return
    note("a window kills nothing, and these jobs may still be running when it starts:")
    print_table(
        ["JOB", "USER", "TASKS", "NODES", "ENDS BY"],
        (
            [
                *(each.job, each.user, sum(each.nodes.values()), ",".join(each.nodes)),
                "no time limit" if each.ends_by_s is None else zoned_time(each.ends_by_s),
            ]
            for each in added.still_running
        ),
    )


@window.command("list")
@click.option("--all", "-a", "with_past", is_flag=True, help="Those that have ended or were removed too.")
@json_option
@with_api()
def list_windows(api: Api, with_past: bool, as_json: bool) -> None:
    """List the windows that are in force or to come.

    Example: treadle window list --all
    """
    answer = api.windows(WindowsQuery(with_past))
    if as_json:
        print_json(answer)
    else:
        _print_windows(answer.windows.values())


@window.command()
@click.argument("window_id", metavar="ID")
@json_option
@with_api()
def remove(api: Api, window_id: str, as_json: bool) -> None:
    """End a window now, or call off one that is to come.

    Example: treadle window remove 3
    """
    report = api.remove_window(window_id)
    if as_json:
        print_json(report)
    else:
        note(f"window {report.id} " + ("is removed" if report.state == "removed" else "had ended already"))


def _print_windows(windows: Iterable[WindowReport]) -> None:
    print_table(
        ["ID", "STATE", "START", "END", "FOR", "NODES", "REASON"],
        (
            [
                each.id,
                each.state if each.removed_s is None else f"removed {zoned_time(each.removed_s)}",
                *(zoned_time(each.start_s), zoned_time(each.end_s)),
                *(kept_for(each.users), ",".join(each.nodes), each.reason or None),
            ]
            for each in windows
        ),
    )
