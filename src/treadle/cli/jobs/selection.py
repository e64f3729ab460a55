"""Selecting jobs by id, or by user, name, state and queue."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import wraps
from typing import Any, NamedTuple

import click

from treadle.cli.options import Command, all_of
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.errors import InputError, NotFound
from treadle.model.jobs import JobState
from treadle.model.reports import JobReport
from treadle.protocol.api import JobsQuery

STATES = [state.value for state in JobState if state is not JobState.REJECTED]
EVERYONE = "*"
NONE_SELECTED = "no job is selected; `treadle jobs --all` lists them"
filter_options = all_of(
    click.option("--user", "-u", help="Select this user's jobs; '*' is everyone's."),
    click.option("--name", metavar="PATTERN", help="Select by name; * and ? match as in a shell."),
    click.option("--state", type=click.Choice(STATES), multiple=True, help="Select by state."),
    click.option("--queue", "-q", help="Select those in this queue or below it."),
)


def matching(
    api: Api,
    ended_too: bool,
    user: str | None,
    name: str | None,
    state: tuple[str, ...],
    queue: str | None,
    since_s: float = 0.0,
    node: str | None = None,
) -> list[JobReport]:
    user = None if user == EVERYONE else user
    # With a node, ask for the whole history whatever the state: a job that waits now may have run there.
    if state and not (node and ended_too):
        ended_too = any(JobState(wanted).is_final for wanted in state)
    found = api.jobs(JobsQuery(ended_too, user, queue, since_s=since_s, node=node))
    return [
        job
        for job in found
        if (not state or job.state in state) and (name in (None, job.name) or fnmatchcase(job.name, name or ""))
    ]


class Chosen(NamedTuple):
    """Either ids, or the filters."""

    ids: tuple[str, ...]
    user: str | None
    name: str | None
    state: tuple[str, ...]
    queue: str | None

    def reports(self, api: Api, ended_too: bool = False, changes: bool = False) -> list[JobReport]:
        jobs = [api.job(job_id) for job_id in self.ids] or matching(api, ended_too, *self[1:])
        if not (self.ids or self.user):
            jobs = _without_other_users(api, jobs, changes, by_name=self.name is not None)
        if not jobs:
            raise NotFound(NONE_SELECTED)
        return jobs


def with_choice(only_one: bool = False) -> Callable[[Command], Command]:
    """Under `with_api`: gives the command a `Chosen`."""

    def decorate(command: Command) -> Command:
        @click.argument("ids", metavar="[ID]" if only_one else "[ID]...", nargs=-1)
        @filter_options
        @wraps(command)
        def choosing(api: Api, /, **arguments: Any) -> None:
            chosen = Chosen(*map(arguments.pop, Chosen._fields))
            if "" in chosen:  # As an unset variable leaves it. It would widen the selection.
                raise InputError(f"--{Chosen._fields[chosen.index('')]} is empty; give it a value, or leave it out")
            if bool(chosen.ids) == any(chosen[1:]) or (only_one and len(chosen.ids) > 1):
                what = "one job's id" if only_one else "the ids of jobs"
                raise InputError(f"give {what}, or else select with --user, --name, --state or --queue")
            command(api, chosen, **arguments)

        return choosing

    return decorate


def with_jobs(ended_too: bool = False, only_one: bool = False, changes: bool = False) -> Callable[[Command], Command]:
    """Under `with_api`: gives the command its jobs, or with `only_one` the newest that is selected."""

    def decorate(command: Command) -> Command:
        @with_choice(only_one)
        @wraps(command)
        def selected(api: Api, chosen: Chosen, **arguments: Any) -> None:
            jobs = chosen.reports(api, ended_too, changes)
            command(api, (jobs[0] if chosen.ids else api.job(jobs[-1].id)) if only_one else jobs, **arguments)

        return selected

    return decorate


def note_left_alone(count: int) -> None:
    if count:
        note(f"jobs of other users that match, and are left alone: {count}; --user selects theirs")


def _without_other_users(api: Api, found: list[JobReport], changes: bool, by_name: bool) -> list[JobReport]:
    """Narrows a selection that has no --user. People reuse job names, so a name selects one's own jobs."""
    me = api.whoami()
    own = [job for job in found if job.user == me.user]
    if len(own) == len(found):
        return own
    if not changes:
        return own if by_name and own else found
    if by_name:
        meant = own
    else:
        queues = {job.queue for job in found if job.user != me.user}
        administered = queues if me.is_admin else {path for path in queues if _administers(api, path)}
        meant = [job for job in found if job.user == me.user or job.queue in administered]
    note_left_alone(len(found) - len(meant))
    return meant


def _administers(api: Api, path: str) -> bool:
    with suppress(NotFound):
        return api.queue(path).administered
    return False
