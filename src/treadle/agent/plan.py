"""What the agent tells a supervisor, beside the record."""

from msgspec import Struct

from treadle.agent.cgroups import Limits


class Credentials(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]


class Account(Struct, frozen=True):
    name: str
    home: str
    credentials: Credentials | None = None
    """`None` for the agent's owner."""


class Plan(Struct, frozen=True):
    account: Account
    device_env: dict[str, str]
    limits: Limits
    log_directory: str
    log_limit_bytes: int
