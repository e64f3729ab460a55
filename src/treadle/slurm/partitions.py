"""A partition is a leaf queue. It goes by the last part of its path, where no other leaf has the same."""

from collections import Counter
from typing import Final

from treadle.client.api import Api
from treadle.model.errors import Refused
from treadle.model.queues import DEFAULT_QUEUE
from treadle.model.reports import LeafReport
from treadle.protocol.api import LeavesQuery

QOS: Final = "normal"
"""What every job reports."""


class Partitions:
    def __init__(self, api: Api) -> None:
        self._api = api
        answer = api.leaves(LeavesQuery())
        self.default = answer.chosen
        """The path of the queue that the caller's job goes to, if it names none."""
        self.leaves: dict[str, LeafReport] = {
            path: leaf
            for path, leaf in answer.leaves.items()
            if path != DEFAULT_QUEUE or path == self.default or leaf.configured or leaf.jobs
        }
        """By path."""
        endings = Counter(map(_ending, self.leaves))
        self._names = {path: _ending(path) if endings[_ending(path)] == 1 else _rest(path) for path in self.leaves}
        self._paths = {name: path for path in self.leaves for name in (path, _rest(path))}
        self._paths |= {name: path for path, name in self._names.items()}

    def name_of(self, path: str) -> str:
        """Also for a queue that is gone."""
        return self._names.get(path) or _rest(path)

    def path_of(self, name: str) -> str:
        """Whether or not there is such a queue."""
        return self._paths.get(name) or f"root.{_rest(name)}"

    def queue_for(self, name: str) -> str:
        """For a job that names this partition: a leaf, or one that the placement rules would make for the caller."""
        if name in self._paths:
            return self._paths[name]
        chosen = self._api.leaves(LeavesQuery(name)).chosen if 0 < len(name) <= 255 else None
        if chosen is None or not chosen.endswith(f".{_rest(name)}"):
            raise Refused(f"invalid partition specified: {name}")
        return name


def account_of(path: str) -> str:
    """What a job reports: the queue above its partition."""
    return accounts_of(path)[-2]


def accounts_of(path: str) -> list[str]:
    """Each queue's name serves as an account, for all the jobs below it."""
    return path.split(".")


def _ending(path: str) -> str:
    return path.rpartition(".")[2]


def _rest(path: str) -> str:
    return path.removeprefix("root.")
