"""`treadle node`: what an operator does to nodes."""

import click

from treadle.cli.options import with_api
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.node_wording import outlook_undrained

name_argument = click.argument("name")
names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)


@click.group()
def node() -> None:
    """Drain, resume, remove or revoke a node.

    Example: treadle node drain gpu1
    """


@node.command()
@names_argument
@click.option("--reason", default="", help="Shown by `treadle nodes`.")
@with_api()
def drain(api: Api, names: tuple[str, ...], reason: str) -> None:
    """Start nothing more on some nodes. What they run goes on.

    Example: treadle node drain gpu1 gpu2 --reason "new disks"
    """
    for name, drained in api.drain(names, reason).nodes.items():
        note(f"{name} takes no new tasks; it still runs {drained.containers}")


@node.command()
@names_argument
@with_api()
def resume(api: Api, names: tuple[str, ...]) -> None:
    """Undo a drain.

    Example: treadle node resume gpu1 gpu2
    """
    for name, resumed in api.resume(names).nodes.items():
        outlook = outlook_undrained(resumed.state, resumed.out_of_service, resumed.windows)
        note(f"{name} is no longer drained; it {outlook}")


@node.command()
@name_argument
@with_api()
def remove(api: Api, name: str) -> None:
    """Forget a node that is down or runs nothing, with its identity.

    Example: treadle node remove gpu1
    """
    api.remove_node(name)
    note(f"{name} is removed")


@node.command()
@name_argument
@with_api()
def revoke(api: Api, name: str) -> None:
    """Shut out a node that is no longer trusted. Its tasks run again elsewhere.

    Example: treadle node revoke gpu1
    """
    api.revoke_node(name)
    note(f"{name} is revoked, and join.json has changed; nodes that have joined need not get the new one")
