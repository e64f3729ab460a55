"""Adding and removing windows."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from treadle.cluster.state import State
from treadle.model.errors import Refused
from treadle.model.windows import MAX_WINDOW_NODES, MAX_WINDOWS, Window, WindowRecord, check_window_users


class WindowCommands:
    """A window names its nodes, so it still holds for one that is lost or removed, and then joins again."""

    def __init__(self, state: State) -> None:
        self._windows = state.windows
        self._nodes = state.nodes
        self._jobs = state.jobs

    def restore(self, records: Iterable[WindowRecord], last_id: int, now: float) -> None:
        self._windows.by_id = {each.window.id: each for each in sorted(records, key=lambda each: each.added_s)}
        self._windows.last_id = last_id
        self._windows.refresh(now)

    def add(
        self,
        nodes: Sequence[str],
        start_s: float,
        end_s: float,
        now: float,
        *,
        users: Sequence[str] = (),
        reason: str = "",
        by: str = "",
        request_key: str | None = None,
    ) -> Window:
        for name in nodes:
            self._nodes.get(name)
        check_window_users(users)
        if end_s <= max(start_s, now):
            raise Refused("a window must end after it starts" if end_s <= start_s else "that window is over already")
        if len(self._windows.open) >= MAX_WINDOWS:
            raise Refused(f"there are {MAX_WINDOWS:,} windows that have not ended, which is the limit; remove one")
        if (named := len(set(nodes)) + sum(len(each.nodes) for each in self._windows.open.values())) > MAX_WINDOW_NODES:
            raise Refused(f"the windows would name {named:,} nodes together, and the limit is {MAX_WINDOW_NODES:,}")
        self._windows.last_id = self._jobs.effects.last_window = self._windows.last_id + 1
        window = Window(str(self._windows.last_id), _once(nodes), start_s, end_s, _once(users), reason)
        self._store([WindowRecord(window, now, by, request_key=request_key)], now)
        return window

    def put(self, windows: Iterable[Window], now: float) -> None:
        """For a simulation, whose windows have their ids, and whose nodes may join later."""
        self._store([WindowRecord(replace(window, nodes=_once(window.nodes)), now) for window in windows], now)

    def remove(self, window_id: str, now: float) -> bool:
        """Returns False for one that is over already, which stays as it was."""
        record = self._windows.get(window_id)
        if record.removed_s is not None or record.window.end_s <= now:
            return False
        self._store([replace(record, removed_s=now)], now)
        return True

    def rename_node(self, old: str, new: str, now: float) -> None:
        """In those that are over too, since a replay has the nodes under their present names."""
        renamed = [
            replace(each, window=replace(each.window, nodes=_once(new if n == old else n for n in each.window.nodes)))
            for each in self._windows.by_id.values()
            if old in each.window.nodes
        ]
        self._store(renamed, now)

    def forget(self, over_before: float) -> None:
        for window_id in [window_id for window_id, each in self._windows.by_id.items() if each.over_s < over_before]:
            del self._windows.by_id[window_id]
            self._jobs.effects.windows[window_id] = None

    def _store(self, records: list[WindowRecord], now: float) -> None:
        for record in records:
            self._windows.by_id[record.window.id] = self._jobs.effects.windows[record.window.id] = record
        self._windows.refresh(now)


def _once(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
