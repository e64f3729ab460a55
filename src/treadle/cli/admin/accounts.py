"""`treadle login`, `logout`, `whoami`, `token` and `audit`."""

import sys

import click
import msgspec

from treadle.cli.options import DURATION, with_api
from treadle.cli.output.printing import json_option, print_fields, print_json, print_table
from treadle.cli.output.tables import local_time
from treadle.client.api import Api
from treadle.client.console import note
from treadle.client.locate import login_file, with_access
from treadle.config.state_dir import write_private
from treadle.model.errors import os_errors_as
from treadle.protocol.api import AuditQuery, TokenRequest
from treadle.protocol.files import Access

MAX_LOGIN_LINE = 1 << 16


@click.command()
def login() -> None:
    """Sign in with the line that `treadle token create` printed. It is asked for, or read from standard input.

    Example: ssh node1 treadle token create | treadle login
    """
    if sys.stdin.isatty():
        line = click.prompt("Login line", hide_input=True, err=True)
    else:
        line = sys.stdin.buffer.read(MAX_LOGIN_LINE).decode("utf-8-sig", errors="replace")
    access = Access.from_line(line)
    who = Api(with_access(access)).whoami()
    with os_errors_as(f"cannot write {login_file()}"):
        login_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(login_file(), msgspec.json.encode(access))
    note(f"signed in as {who.user}; commands now go to {', '.join(map(str, access.managers))}")


@click.command()
def logout() -> None:
    """Forget the login on this machine. Its token works until it expires or is revoked.

    Example: treadle logout
    """
    note("signed out" if login_file().exists() else "you were not signed in")
    login_file().unlink(missing_ok=True)


@click.command()
@json_option
@with_api()
def whoami(api: Api, as_json: bool) -> None:
    """Say who the cluster takes you for.

    Example: treadle whoami
    """
    who = api.whoami()
    if as_json:
        print_json(who)
    else:
        print_fields(
            [("user", who.user), ("groups", ", ".join(who.groups)), ("administrator", "yes" if who.is_admin else "no")]
        )


@click.group()
def token() -> None:
    """Issue, list and revoke tokens.

    Example: treadle token create --expires 7d
    """


@token.command()
@click.option("--user", help="For another user; that takes an administrator.")
@click.option("--group", "groups", multiple=True, help="The user's groups, where the manager's machine lacks them.")
@click.option("--admin", is_flag=True, help="With the administrator's role.")
@click.option("--expires", "expires_s", type=DURATION, default="30d", show_default=True)
@json_option
@with_api()
def create(api: Api, user: str | None, groups: tuple[str, ...], admin: bool, expires_s: float, as_json: bool) -> None:
    """Print a line for `treadle login`. With --json, the bare token too.

    Example: treadle token create --user ann --expires 7d
    """
    new = api.create_token(TokenRequest(user, groups or None, admin, expires_s))
    if as_json:
        print_json(new)
    else:
        click.echo(new.login)
        note(f"token {new.info.id} is for {new.info.user}, until {local_time(new.info.expires_at_s)}")


@token.command("list")
@json_option
@with_api()
def list_tokens(api: Api, as_json: bool) -> None:
    """List your tokens; as an administrator, everyone's.

    Example: treadle token list
    """
    answer = api.tokens()
    if as_json:
        print_json(answer)
    else:
        rows = (
            [t.id, t.user, "yes" if t.admin else "no", local_time(t.expires_at_s), t.issued_by] for t in answer.tokens
        )
        print_table(["ID", "USER", "ADMIN", "EXPIRES", "ISSUED BY"], rows)


@token.command()
@click.argument("token_id", metavar="ID")
@with_api()
def revoke(api: Api, token_id: str) -> None:
    """End a token at once.

    Example: treadle token revoke 3f9a01bc
    """
    api.revoke_token(token_id)
    note(f"token {token_id} is revoked")


@click.command()
@click.option("--user", "-u", help="Only what this user did.")
@click.option("--limit", "-n", type=int, default=100, show_default=True, help="How many of the latest entries.")
@json_option
@with_api()
def audit(api: Api, user: str | None, limit: int, as_json: bool) -> None:
    """Show who changed what, and who was refused.

    Example: treadle audit --user ann
    """
    answer = api.audit(AuditQuery(user, limit))
    if as_json:
        print_json(answer)
    else:
        print_table(["TIME", "USER", "ACTION"], ([local_time(e.at_s), e.user, e.action] for e in answer.entries))
