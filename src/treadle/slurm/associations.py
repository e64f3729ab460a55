"""Slurm's associations of users and accounts, as far as tools ask for them. An account is a queue's name."""

from typing import Final, NamedTuple

from treadle.client.api import Api
from treadle.slurm.cluster import CLUSTER_NAME
from treadle.slurm.columns import Field, Fields
from treadle.slurm.partitions import QOS, Partitions, account_of, accounts_of


class Association(NamedTuple):
    user: str
    account: str
    default_account: str


FIELDS: Final = Fields[Association](
    Field("Cluster", lambda row: CLUSTER_NAME),
    Field("Account", lambda row: row.account, "Account Acct"),
    Field("User", lambda row: row.user),
    Field("Def Acct", lambda row: row.default_account, "DefaultAccount"),
    Field("Partition", lambda row: ""),
    Field("QOS", lambda row: QOS, width=20),
    Field("Def QOS", lambda row: QOS, "DefaultQOS", 9),
    Field("Name", lambda row: QOS),
)


def associations(api: Api, users: tuple[str, ...]) -> list[Association]:
    """The caller's, if no user is named. Whether a queue is open to someone is only checked as they submit."""
    partitions = Partitions(api)
    names = dict.fromkeys(name for path in partitions.leaves for name in accounts_of(path))
    default = account_of(partitions.default) if partitions.default else ""
    return [Association(user, name, default) for user in users or [api.whoami().user] for name in names]
