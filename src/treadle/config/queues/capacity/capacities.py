"""Capacities, which are parts of a parent's, multiplied out into parts of the cluster or into amounts."""

import re
from fractions import Fraction
from typing import Final, Literal, NamedTuple

from treadle.config.queues.capacity.properties import Properties
from treadle.config.queues.keys import MAX_WEIGHT, MIN_WEIGHT
from treadle.config.values import parse_number
from treadle.hadoop.resources import bound_of, resource_name
from treadle.hadoop.units import converted
from treadle.model.errors import InputError
from treadle.model.queues import EVERY_RESOURCE, Bound
from treadle.model.resources import MEMORY, VCORES, describe_amount

TOLERANCE: Final = Fraction(5, 100)


class Portion(NamedTuple):
    """Of a partition: amounts if it has any, and otherwise a part of the whole."""

    part: Fraction = Fraction(1)
    amounts: dict[str, int] = {}

    def times(self, factor: Fraction) -> "Portion":
        return Portion(self.part * factor, {name: int(amount * factor) for name, amount in self.amounts.items()})

    def is_everything(self) -> bool:
        return not self.amounts and self.part >= 1

    def is_nothing(self) -> bool:
        return not (any(self.amounts.values()) if self.amounts else self.part)

    def passes(self, other: "Portion") -> bool:
        """An amount cannot be compared with a part."""
        if self.amounts or other.amounts:
            return any(amount > other.amounts.get(name, amount) for name, amount in self.amounts.items())
        return self.part > other.part + TOLERANCE / 100

    def bound(self, memory_only: bool) -> Bound:
        if self.amounts:
            return Bound({name: amount for name, amount in self.amounts.items() if name != VCORES or not memory_only})
        return Bound(percents={MEMORY if memory_only else EVERY_RESOURCE: round(float(self.part * 100), 9)})

    def __str__(self) -> str:
        amounts = ", ".join(describe_amount(*amount) for amount in self.amounts.items())
        return amounts or f"{float(self.part * 100):g}%"


class Capacity(NamedTuple):
    """As it is written."""

    mode: Literal["percentage", "weight", "amount"]
    number: Fraction
    """For amounts, their memory."""
    amounts: dict[str, int] = {}


class Share(NamedTuple):
    """What one queue has in one partition."""

    weight: float = 1.0
    guarantee: Portion = Portion()
    maximum: Portion = Portion()


def exact(text: str) -> Fraction:
    return Fraction(str(parse_number(text)))


def parse_capacity(text: str) -> Capacity:
    if text.startswith("["):
        return _vector(text)
    if text.lower().endswith("w"):
        if (weight := exact(text[:-1])) and not MIN_WEIGHT <= weight <= MAX_WEIGHT:
            raise InputError(f"{text} is neither 0w nor a weight between {MIN_WEIGHT:g} and {MAX_WEIGHT:g}")
        return Capacity("weight", weight)
    if not 0 <= (percent := exact(text.removesuffix("%"))) <= 100:
        raise InputError(f"{text} is not a percentage from 0 to 100")
    return Capacity("percentage", percent)


def _vector(text: str) -> Capacity:
    pairs = [
        re.fullmatch(r"\s*([^=\s:]+)\s*=\s*([0-9.]{1,20})\s*+([a-zA-Z%]*)\s*", each) for each in text[1:-1].split(",")
    ]
    found = [pair for pair in pairs if pair]
    if not text.endswith("]") or len(found) < len(pairs):
        raise InputError(f"{text!r} is not a list of amounts, such as [memory=10240,vcores=12]")
    if any(pair[3] in ("%", "w") for pair in found):
        if len({(exact(pair[2]), pair[3]) for pair in found}) > 1:
            raise InputError("a queue has one percentage or weight for all resources, or else amounts of each")
        return parse_capacity(found[0][2] + found[0][3])
    amounts = bound_of([(pair[1], _in_our_units(*pair.groups())) for pair in found], lambda _: None).amounts
    # YARN writes 0 for a resource that it leaves open.
    named = {name: amount for name, amount in amounts.items() if amount}
    return Capacity("amount", Fraction(named.get(MEMORY, 0)), named)


def _in_our_units(name: str, number: str, unit: str) -> str:
    if not unit:
        return number
    if not number.isdecimal():
        raise InputError(f"{number}{unit} is not a whole number of its unit")
    return str(int(converted(int(number), unit, "Mi" if resource_name(name) == MEMORY else "")))


def share_out(file: Properties, path: str, parent: Share, stems: list[str], may_be_unused: bool) -> list[Share]:
    """Among `path`'s children. A stem starts one's keys, as `root.a.` or `root.a.accessible-node-labels.gpu.`."""
    said = {stem: capacity for stem in stems if (capacity := file.get(f"{stem}capacity", parse_capacity))}
    telling = {capacity.mode: stem for stem, capacity in said.items() if capacity.number or capacity.amounts}
    if len(telling) > 1:
        first, second, *_ = telling
        message = f"this is a {second}, and {telling[first]}capacity a {first}; siblings have one kind of capacity"
        raise file.place(f"{telling[second]}capacity").error(message.replace("a amount", "an amount"))
    total, place = (
        sum((capacity.number for capacity in said.values()), Fraction()),
        file.place(f"{[*stems[:1], *said][-1]}capacity"),
    )
    is_unused = not telling and (
        may_be_unused or parent.guarantee.is_nothing() or any(c.mode != "percentage" for c in said.values())
    )
    if "amount" in telling:
        names = {name for capacity in said.values() for name in capacity.amounts}
        together = Portion(amounts={name: sum(c.amounts.get(name, 0) for c in said.values()) for name in sorted(names)})
        if together.passes(parent.guarantee):
            raise place.error(f"this and its siblings have {together}, and their parent only {parent.guarantee}")
    elif "weight" not in telling and not is_unused and abs(total - 100) > TOLERANCE:
        each = ", ".join(
            f"{stem[:-1]} {float(said[stem].number):g} (line {file.place(f'{stem}capacity').line})"
            if stem in said
            else f"{stem[:-1]} 0 (not set)"
            for stem in stems
        )
        message = f"the capacities of siblings must add up to 100, not {float(total):g}: {each}"
        raise file.place(f"{path}.queues").error(message)
    whole = Fraction(total if "weight" in telling else 100)
    return [share_of(file, parent, stem, said.get(stem, Capacity("percentage", Fraction())), whole) for stem in stems]


def share_of(file: Properties, parent: Share, stem: str, capacity: Capacity, whole: Fraction) -> Share:
    guarantee = (
        Portion(amounts=capacity.amounts) if capacity.amounts else parent.guarantee.times(capacity.number / whole)
    )
    key, maximum = f"{stem}maximum-capacity", parent.maximum
    if (most := file.get(key, _parse_maximum)) and most.amounts:
        maximum = Portion(amounts=most.amounts)
        if maximum.passes(parent.maximum):
            raise file.place(key).error(f"{maximum} is more than its parent's maximum, {parent.maximum}")
    elif most and most.mode == "percentage":
        maximum = parent.maximum.times(most.number / 100)
    if guarantee.passes(maximum) and capacity.mode != "weight":
        place = file.place(key if key in file else f"{stem}capacity")
        raise place.error(f"multiplied out, the queue is guaranteed {guarantee}, and may have only {maximum}")
    weight = float(capacity.number)
    return Share(
        weight and min(max(weight, MIN_WEIGHT), MAX_WEIGHT),
        maximum if guarantee.passes(maximum) else guarantee,
        maximum,
    )


def _parse_maximum(text: str) -> Capacity | None:
    if re.fullmatch(r"-1(\.0*)?", text):
        return None
    if (most := parse_capacity(text)).mode == "weight":
        raise InputError("a maximum is a percentage or amounts, not a weight")
    return most
