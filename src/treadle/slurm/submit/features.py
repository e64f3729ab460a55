"""`--constraint`. A feature is a label: `disk=ssd`, its value `ssd` alone, or its key if the value is `true`."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple

from treadle.model.errors import InputError, Refused, suggestion

Label = tuple[str, str]
_TRUE: Final = ("true", "yes", "1", "")


class Wanted(NamedTuple):
    labels: dict[str, str]
    nodes: list[str]
    """Those that match now. Needed only where the labels do not say it all."""
    is_all_in_labels: bool
    same: str | None
    """The key whose value the nodes must share, after `[a|b]`."""


def wanted(constraint: str, labels_of: Mapping[str, Mapping[str, str]]) -> Wanted:
    """Takes terms joined by `&` or `,`, of which each is a feature or some alternatives."""
    terms = re.split("[&,]", constraint)
    known = {label for labels in labels_of.values() for label in labels.items()}
    labels: dict[str, str] = {}
    nodes, is_all_in_labels, same = list(labels_of), True, None
    for term in map(str.strip, terms):
        is_grouped = term[:1] + term[-1:] in ("()", "[]")
        features = term[1:-1] if is_grouped else term
        if not re.fullmatch(r"[^][()*!|]+(\|[^][()*!|]+)*", features) or ("|" in term and terms[1:] and not is_grouped):
            raise InputError(f"--constraint={constraint[:80]}: Treadle takes only forms like a, a&b, a|b and (a|b)&c")
        choices = {label for feature in features.split("|") for label in known if feature.strip() in _names(label)}
        if not choices:
            hint = suggestion(features[:80], (name for label in known for name in _names(label)))
            raise Refused(f"Invalid feature specification: no node has the label {features[:80]!r}{hint}")
        nodes = [node for node in nodes if not choices.isdisjoint(labels_of[node].items())]
        if len(choices) == 1:
            labels |= dict(choices)
            continue
        is_all_in_labels = False
        if term.startswith("["):
            same, *other_keys = {key for key, _ in choices} | {same} - {None}
            if other_keys:
                raise InputError(f"--constraint={constraint[:80]}: the features in [ ] must be values of one label")
    if not nodes:
        raise Refused(f"Requested node configuration is not available: no node has {constraint[:80]!r}")
    return Wanted(labels, nodes, is_all_in_labels, same)


def _names(label: Label) -> tuple[str, str]:
    key, value = label
    return f"{key}={value}", key if value.lower() in _TRUE else value
