"""Queue mappings, in their short form and in JSON, as placement rules."""

import re
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

import msgspec

from treadle.config.queues.capacity.properties import Properties
from treadle.config.queues.draft import Draft
from treadle.config.queues.placement_rules import queue_pattern
from treadle.config.values import parse_choice, parse_flag, split_commas
from treadle.model.errors import InputError, suggestion
from treadle.model.principal import Acl
from treadle.model.queues import DEFAULT_QUEUE, ROOT, PlacementRule, parent_path

SHORT: Final = "queue-mappings"
JSON: Final = "mapping-rule-json"
_QUEUE_OF_POLICY: Final = {
    "specified": "%specified",
    "user": "%user",
    "primaryGroup": "%primary_group",
    "secondaryGroup": "%secondary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroupUser": "%secondary_group.%user",
    "applicationName": "%application",
}


class Destinations(NamedTuple):
    leaves: list[str]
    by_mappings: list[str]
    """The parents in which a mapping may make a leaf."""
    by_name: list[str]
    """Those in which a job that names a new leaf may make it too."""


class JsonRule(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    type: Literal["user", "group", "application"]
    matches: str
    policy: str
    parent_queue: str = ""
    fallback_result: Literal["skip", "reject", "placeDefault"] = "skip"
    create: bool = True
    value: str = ""
    custom_placement: str = ""


class JsonRules(msgspec.Struct, forbid_unknown_fields=True):
    rules: list[JsonRule]


def read_rules(file: Properties, draft: Draft, destinations: Destinations) -> None:
    """No queue is implied: a job that names one which is not there is refused."""
    mapper = _Mapper(file, draft, destinations)
    is_json = file.get("mapping-rule-format", lambda text: parse_choice(text, ("legacy", "json"))) == "json"
    key = JSON if is_json else SHORT
    if is_json and file.first(JSON, f"{JSON}-file") != JSON and file.text(f"{JSON}-file"):
        raise file.place(f"{JSON}-file").error(f"a queue file names no other; put that file's text in {JSON}")
    mappings = file.get(key, lambda text: list(mapper.from_json(text) if is_json else mapper.from_short(text))) or []
    specified = [PlacementRule("specified", False, create_under=tuple(destinations.by_name), or_reject=True)]
    rules = mappings + specified if file.get(f"{SHORT}-override.enable", parse_flag) else specified + mappings
    rules.append(PlacementRule("default", False, mapper.default) if mapper.default else PlacementRule("reject"))
    if PlacementRule("reject") in rules:  # Nothing after it is reached.
        del rules[rules.index(PlacementRule("reject")) + 1 :]
    draft.rules = [(rule, file.place(key)) for rule in rules]


class _Mapper:
    def __init__(self, file: Properties, draft: Draft, destinations: Destinations) -> None:
        self._file = file
        self._queues = draft.queues
        self._leaves = set(destinations.leaves)
        self._growing = (*destinations.by_mappings, *destinations.by_name)
        self._named: dict[str, list[str]] = {}
        for path in draft.queues:
            self._named.setdefault(path.rpartition(".")[2], []).append(path)
        defaults = [path for path in self._named.get("default", ()) if path in self._leaves]
        self.default = DEFAULT_QUEUE if DEFAULT_QUEUE in defaults else defaults[0] if len(defaults) == 1 else None

    def from_short(self, text: str) -> Iterator[PlacementRule]:
        for entry in split_commas(text):
            if not (match := re.fullmatch(r"([ug])\s*:\s*+([^:]*[^:\s])\s*:\s*+([^:]+)", entry)):
                raise InputError(f"{entry!r} is not u:USER:QUEUE or g:GROUP:QUEUE")
            is_anyone = match[1] == "u" and match[2] == "%user"
            yield self._mapping(None if is_anyone else _only(match[1] == "g", match[2]), match[3], True)

    def from_json(self, text: str) -> Iterator[PlacementRule]:
        try:
            rules = msgspec.json.decode(text, type=JsonRules).rules
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"cannot read these rules: {error}") from None
        others = ("reject", "defaultQueue", "setDefaultQueue", "custom")
        for number, rule in enumerate(rules, 1):
            policy = parse_choice(rule.policy, (*_QUEUE_OF_POLICY, *others))
            queue = rule.custom_placement if policy == "custom" else _QUEUE_OF_POLICY.get(policy, "%default")
            who = None if rule.matches == "*" else _only(rule.type == "group", rule.matches)
            if (rule.type == "application" and who) or "%application" in queue:
                self._file.warn(JSON, f"rule {number} is ignored, since no rule goes by an application's name")
            elif policy == "reject":
                yield PlacementRule("reject", only_for=who)
            elif policy != "setDefaultQueue":
                yield from self._placing(rule, who, queue, has_parent=policy not in ("specified", *others))
            elif who is None:
                self.default = self._mapping(None, rule.value, False).queue
                if self.default not in self._leaves:
                    raise InputError(f"the default queue of rule {number}, {rule.value}, is not a declared leaf")
            else:
                self._file.warn(JSON, f"rule {number} is ignored, since the default queue is the same for everyone")

    def _placing(self, rule: JsonRule, who: Acl | None, queue: str, has_parent: bool) -> Iterator[PlacementRule]:
        if has_parent and rule.parent_queue:
            queue = f"{rule.parent_queue}.{queue}"
        if "%default" not in queue or self.default:
            yield self._mapping(who, queue.replace("%default", self.default or ""), rule.create)
        if rule.fallback_result == "placeDefault" and self.default:
            yield self._mapping(who, self.default, False)
        elif rule.fallback_result != "skip":
            yield PlacementRule("reject", only_for=who)

    def _mapping(self, who: Acl | None, text: str, create: bool) -> PlacementRule:
        """What it names outright must be there, as in YARN."""
        first, dot, rest = (pattern := queue_pattern(text)).partition(".")
        if "%" not in first and first != ROOT:
            found = self._named.get(first, [])
            if len(found) > 1 and f"{ROOT}.{first}" not in found:
                raise InputError(f"{first} names both {found[0]} and {found[1]}; give a whole path")
            pattern = (found[0] if len(found) == 1 else f"{ROOT}.{first}") + dot + rest
        parent = parent_path(pattern)
        is_open = "%" in parent or pattern == "%specified"
        growing = tuple(each for each in self._growing if create and (is_open or each == (parent or ROOT)))
        if "%" not in pattern and pattern not in self._leaves and (pattern in self._queues or not growing):
            names = sorted(leaf.rpartition(".")[2] for leaf in self._leaves)
            hint = suggestion(pattern, self._leaves) if dot else suggestion(first, names)
            raise InputError(f"{text.strip()} is not a leaf queue{hint}")
        if parent and "%" not in parent and (parent in self._leaves or parent not in self._queues):
            raise InputError(f"{parent} is not a parent queue{suggestion(parent, self._queues.keys() - self._leaves)}")
        return PlacementRule("mapping", False, pattern, only_for=who, create_under=growing)


def _only(is_group: bool, name: str) -> Acl:
    return Acl(groups=(name,)) if is_group else Acl(users=(name,))
