"""`sacctmgr`, for the tools that check an account before they submit. It changes nothing."""

from typing import Final

from treadle.slurm import getopt
from treadle.slurm.associations import FIELDS, associations
from treadle.slurm.cluster import open_api
from treadle.slurm.columns import TABLE_OPTIONS, print_table, text_of
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import Option, listed_in

USAGE: Final = "sacctmgr [OPTION]... show users|associations|accounts|qos|clusters [NAME] [format=FIELDS]"
OPTIONS: Final = (
    *TABLE_OPTIONS,
    Option("associations", "s", help="With a user's accounts."),
    *(Option("immediate", "i"), Option("quiet", "Q"), Option("readonly", "r")),  # These change nothing here.
)
ENTITIES: Final = {
    "users": "User,DefaultAccount",
    "associations": "Cluster,Account,User,Partition,QOS",
    "accounts": "Account",
    "qos": "Name",
    "clusters": "Cluster",
}
"""With the usual columns of each."""


def main(arguments: list[str]) -> int:
    parsed = getopt.read(USAGE, arguments, OPTIONS)
    given, (command, typed, *words) = getopt.given_in(parsed), [*parsed.words, "", ""]
    entity = next((name for name in ENTITIES if typed and name.startswith(typed.lower())), None)
    if command.lower() not in ("show", "list") or entity is None:
        raise UsageError(f"only this is supported, since accounts are queues: {USAGE}")
    where = _conditions(entity, words)
    with_accounts = entity == "users" and ("associations" in given or "withassoc" in where)
    columns = FIELDS.table_format(where.get("format") or ENTITIES[entity] + ",Cluster,Account" * with_accounts)
    accounts = listed_in(where, "accounts")
    rows = [
        row for row in associations(open_api(), listed_in(where, "users")) if row.account in (accounts or [row.account])
    ]
    print_table(columns, {tuple(text_of(each.field, row) for each in columns): row for row in rows}.values(), given)
    return 0


def _conditions(entity: str, words: list[str]) -> dict[str, str | None]:
    where: dict[str, str | None] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if word.lower() in ("", "where", "withassoc"):
            where[word.lower()] = None
            continue
        typed = entity if not equals or key.lower() in ("name", "names") else key.lower()
        name = next((name for name in ("format", "users", "accounts") if typed and name.startswith(typed)), None)
        if name is None:
            raise UsageError(f"the condition {word[:80]!r} is not supported")
        where[name] = value if equals else word
    return where
