"""The `{names}` that the manager fills in as it launches a task: in its files' names, and in `env_templates`."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

OF_ANY_JOB: Final = ("job", "task", "attempt", "id", "restarts", "queue", "name", "user", "node")
OF_AN_ALLOCATION: Final = (
    *("nodes", "hostlist", "ranks", "ranks_per_node", "vcores_per_node"),
    *("node_rank", "node_vcores", "node_memory_mib", "node_gpus", "gpu_numbers"),
)
OF_A_STEP: Final = ("step", "rank", "local_rank", "step_nodes", "step_hostlist", "step_ranks", "step_ranks_per_node")
NAMES: Final = frozenset((*OF_ANY_JOB, *OF_AN_ALLOCATION, *OF_A_STEP))
MAX_LIST_BYTES: Final = 32 << 10
"""A longer list of an allocation's nodes is left out. Each rank gets a copy, and Linux takes no variable of 128 KiB."""
_LISTS: Final = ("hostlist", "ranks_per_node", "vcores_per_node", "step_hostlist", "step_ranks_per_node")
MOST_BYTES: Final = dict.fromkeys(NAMES, 1 << 10) | {"queue": 16 << 10} | dict.fromkeys(_LISTS, MAX_LIST_BYTES)
"""Of each one's value."""

ESCAPES: Final = {"lbrace": "{", "dollar": "$"}
_ESCAPED: Final = str.maketrans({mark: f"{{{name}}}" for name, mark in ESCAPES.items()})
_PLACEHOLDER: Final = re.compile(r"(?<!\$)\{(\w*)(?::0([0-9]{1,2}))?\}")


def literal(text: str) -> str:
    """A pattern that stands for just this text."""
    return text.translate(_ESCAPED)


def names_in(patterns: Iterable[str]) -> list[str]:
    return [found[1] for pattern in patterns for found in _PLACEHOLDER.finditer(pattern)]


def without_long_lists(values: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in values.items() if len(text.encode()) <= MAX_LIST_BYTES}


def fill(pattern: str, values: Mapping[str, str]) -> str:
    """`{task:03}` pads with zeros. Braces that name no value stay."""

    def value(found: re.Match[str]) -> str:
        text = values.get(found[1], ESCAPES.get(found[1]))
        return found[0] if text is None else text.zfill(int(found[2] or 0))

    return _PLACEHOLDER.sub(value, pattern)


def fill_variables(templates: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """A variable is left out if it names what this task does not have."""
    absent = NAMES - values.keys()
    return {
        name: fill(template, values) for name, template in templates.items() if absent.isdisjoint(names_in([template]))
    }
