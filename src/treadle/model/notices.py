"""A message to the operator's webhook or to a job's owner, from its event until it is delivered."""

from typing import Literal

from msgspec import Struct

Channel = Literal["webhook", "mail"]
Topic = Literal["nodes", "gpus", "jobs"]
"""The most urgent first."""


class Lane(Struct, frozen=True):
    """Notices that are delivered in order, and limited together."""

    channel: Channel
    topic: Topic
    subject: str
    """A node, or the user whose jobs they are about."""


class Notice(Struct, omit_defaults=True):
    id: int
    lane: Lane
    at_s: float
    event: str
    text: str
    """As its channel shows it. A mail's first line is its subject."""
    job: bytes = b"null"
    """JSON."""
    skipped: int = 0
    """How many notices it stands for, which found their lane full."""
