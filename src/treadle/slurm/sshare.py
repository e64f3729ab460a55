"""`sshare`, for the tools that look for a user's accounts in it. `treadle queues` has the shares."""

from typing import Final

from treadle.slurm import getopt
from treadle.slurm.associations import FIELDS, associations
from treadle.slurm.cluster import CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.columns import TABLE_OPTIONS, print_table
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import Option, listed_in

OPTIONS: Final = (
    Option("users", "u", "USERS", "These users' accounts, and not your own."),
    Option("accounts", "A", "NAMES", "Only these accounts."),
    Option("format", "o", "FIELDS", "Account, User and Cluster. For shares, see `treadle queues`."),
    *TABLE_OPTIONS,
    CLUSTERS_OPTION,
    Option("Users", "U"),
)


def main(arguments: list[str]) -> int:
    parsed = getopt.read("sshare [OPTION]...", arguments, OPTIONS)
    given = getopt.given_in(parsed)
    if parsed.words:
        raise UsageError(f"Unrecognized option: {parsed.words[0]}")
    check_clusters(given)
    columns, accounts = FIELDS.table_format(given.get("format") or "Account%-20,User"), listed_in(given, "accounts")
    rows = associations(open_api(), listed_in(given, "users"))
    print_table(columns, [row for row in rows if not accounts or row.account in accounts], given)
    return 0
