"""A job's variables as those of another job with a few changes, so that thousands of jobs can share one copy."""

from collections.abc import Collection, ItemsView, Iterator, Mapping, Sized
from typing import Final

Changes = dict[str, str | None]
"""`None` for a variable that is not set."""

MOST_CHANGED: Final = 0.25
"""Of an environment's bytes. One that differs by more is worth a copy of its own, which later jobs can share."""


class Environment(Mapping[str, str]):
    __slots__ = ("base", "changes")

    def __init__(self, base: Mapping[str, str], changes: Changes) -> None:
        self.base = base
        self.changes = changes

    def __getitem__(self, name: str) -> str:
        if (value := self.changes[name] if name in self.changes else self.base[name]) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())

    def items(self) -> ItemsView[str, str]:
        return self._whole().items()

    def _whole(self) -> dict[str, str]:
        return {name: value for name, value in {**self.base, **self.changes}.items() if value is not None}


def layers_of(env: Mapping[str, str]) -> tuple[Mapping[str, str], Changes]:
    return (env.base, env.changes) if isinstance(env, Environment) else (env, {})


def based_on(other: Mapping[str, str], env: Mapping[str, str]) -> Mapping[str, str] | None:
    """The same variables as `env`, sharing all that they can with `other`; `None` if the two differ by much."""
    base, its_changes = layers_of(other)
    if env == base:
        return base
    changes: Changes = {name: value for name, value in env.items() if base.get(name) != value}
    if bytes_of([*changes, *filter(None, changes.values())]) > MOST_CHANGED * (bytes_of(env) + bytes_of(env.values())):
        return None
    if len(unset := base.keys() - env.keys()) > MOST_CHANGED * len(env):
        return None
    changes |= dict.fromkeys(sorted(unset))
    changes |= {name: value for name, value in its_changes.items() if name in changes and changes[name] == value}
    return other if changes == its_changes else Environment(base, changes)


def bytes_of(texts: Collection[Sized]) -> int:
    """About what they take in memory."""
    return 64 * len(texts) + sum(map(len, texts))
