"""Sizes, as the reading commands print them."""

import math
from collections.abc import Iterable
from typing import Final

from treadle.model.resources import GPUS, MEMORY, VCORES, Resources, Size

UNITS: Final = "KMGTP"


def cpus_in(size: Size) -> int:
    """A part of a core counts as one."""
    return math.ceil(size.get(VCORES, 0))


def total_of(sizes: Iterable[Size]) -> Size:
    return Resources.total(map(Resources.from_size, sizes)).to_size()


def memory_text(mib: float, unit: str | None = None) -> str:
    """With no unit, in the largest that leaves it exact: `1G`, `1500M`."""
    in_units = {each: mib * 1024 / 1024**power for power, each in enumerate(UNITS)}
    unit = unit or next((each for each in "PTG" if mib and in_units[each] % 1 == 0), "M")
    return f"{in_units[unit]:.{2 if in_units[unit] % 1 else 0}f}{unit}"


def gpu_gres(model: str | None, count: float) -> str:
    """`gpu:a100:4`"""
    return ":".join(filter(None, ["gpu", model and "_".join(model.lower().split()), f"{count:g}"]))


def tres_text(size: Size, nodes: int | None = None, unit: str | None = None) -> str:
    """`cpu=4,mem=3000M,node=2,gres/gpu=1`"""
    parts = [f"cpu={cpus_in(size)}"]
    parts += [f"mem={memory_text(size[MEMORY], unit)}"] if size.get(MEMORY) else []
    parts += [f"node={nodes}"] if nodes else []
    others = {name: amount for name, amount in size.items() if name not in (VCORES, MEMORY) and amount}
    return ",".join(parts + [f"gres/{'gpu' if name == GPUS else name}={amount:g}" for name, amount in others.items()])
