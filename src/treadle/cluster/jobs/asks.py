"""The one place where requirements become the scheduler's asks."""

import math
from functools import lru_cache
from typing import Final

from treadle.model.applications import RequestKey
from treadle.model.hardware import Wants
from treadle.model.requirements import Requirements
from treadle.model.resources import Resources
from treadle.scheduling.work import Ask, Job, Shape

NO_NAMES: Final[frozenset[str]] = frozenset()
"""Most asks name no place, and empty sets of their own would double their size."""


def shape_of(needs: Requirements) -> Shape:
    return _shape(tuple(needs.size.items()), tuple(needs.labels.items()), needs.wants, needs.exclusive)


@lru_cache(maxsize=1024)  # A shape never changes, and is a fifth of what a waiting job takes.
def _shape(
    size: tuple[tuple[str, float], ...], labels: tuple[tuple[str, str], ...], wants: Wants, alone: bool
) -> Shape:
    return Shape(Resources.from_size(dict(size)), dict(labels), wants, alone)


def new_ask(job: Job, needs: Requirements, key: RequestKey, is_master: bool = False) -> Ask:
    return Ask(
        job,
        shape_of(needs),
        priority=key.priority,
        request_id=key.request_id,
        is_master=is_master,
        gang=needs.gang,
        same=needs.same,
        time_limit_s=math.inf if needs.time_limit_s is None else needs.time_limit_s,
        tags=needs.tags,
        constraint=needs.constraint,
        prefer_nodes=needs.prefer_nodes or NO_NAMES,
        prefer_racks=needs.prefer_racks or NO_NAMES,
        on_nodes=needs.on_nodes or NO_NAMES,
        avoid_nodes=needs.avoid_nodes or NO_NAMES,
        confined=needs.only_preferred,
    )
