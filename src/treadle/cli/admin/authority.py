"""`treadle authority`: replacing the cluster's certificate authority."""

import click

from treadle.cli.options import with_api
from treadle.cli.output.printing import json_option, print_fields, print_json
from treadle.client.api import Api
from treadle.client.console import note


@click.group()
def authority() -> None:
    """Replace the cluster's certificate authority, while tasks run on.

    Example: treadle authority begin
    """


@authority.command()
@json_option
@with_api()
def status(api: Api, as_json: bool) -> None:
    """Show the authority's SHA-256, and the nodes that a replacement waits for.

    Example: treadle authority status
    """
    state = api.authority()
    if as_json:
        print_json(state)
    elif state.successor_sha256:
        waiting = ", ".join(state.waiting_for) or "no node"
        print_fields([("authority", state.sha256), ("successor", state.successor_sha256), ("waiting for", waiting)])
    else:
        print_fields([("authority", state.sha256)])


@authority.command()
@with_api()
def begin(api: Api) -> None:
    """Make a new authority, which is trusted beside the old. Nodes take it up by themselves.

    Example: treadle authority begin
    """
    api.begin_replacing_authority()
    note("both authorities are trusted; renew logins and copies of authority.pem, then run `treadle authority finish`")


@authority.command()
@click.option("--force", is_flag=True, help="Even if some nodes lack the new one. They must then join again.")
@with_api()
def finish(api: Api, force: bool) -> None:
    """Trust only the new authority.

    Example: treadle authority finish
    """
    api.finish_replacing_authority(force)
    note("the authority is replaced, and join.json has changed; nodes that have joined need not get the new one")
