"""A window keeps named nodes, for a time, for nobody or for some users."""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from treadle.model.errors import InputError

MAX_WINDOWS: Final = 1000
"""That have not ended."""
MAX_WINDOW_NODES: Final = 100_000
"""In all of those together. Each is gone through again whenever a node joins or a window changes."""
MAX_WINDOW_USERS: Final = 1000


class Window(Struct, frozen=True, omit_defaults=True):
    id: str
    nodes: tuple[str, ...]
    start_s: float
    end_s: float
    users: tuple[str, ...] = ()
    """Those whose tasks may run in it. With none, it is for maintenance."""
    reason: str = ""


class WindowRecord(Struct, frozen=True, omit_defaults=True):
    """A window as it is stored. It kept tasks out from when it was added, until its end or its removal."""

    window: Window
    added_s: float
    added_by: str = ""
    removed_s: float | None = None
    request_key: str | None = None
    """With it, a request that is repeated adds no second window."""

    @property
    def over_s(self) -> float:
        return self.window.end_s if self.removed_s is None else self.removed_s


def check_window_users(users: Iterable[str]) -> None:
    """Such a name would match nobody, and the nodes would stand idle."""
    for name in users:
        if name.startswith("@") or "*" in name or "," in name:
            raise InputError(f"{name!r} is not one user's name; a window takes no groups or patterns")
