"""Slurm's patterns for the names of files, as Treadle's placeholders."""

import re
from collections.abc import Mapping
from typing import Final

from treadle.model.placeholders import literal

NO_INDEX: Final = "4294967294"
"""What Slurm writes for `%a` outside an array."""
_NAMED: Final = {"u": "{user}", "x": "{name}", "N": "{node}"}
_NUMBERED: Final = {"A": "{job}", "j": "{id}"}
OF_A_SCRIPT: Final = _NUMBERED | {"J": "{id}", "s": "batch", "t": "0", "n": "0"}
OF_A_STEP: Final = _NUMBERED | {"J": "{id}.{step}", "s": "{step}", "t": "{rank}", "n": "{node_rank}"}


def translate(pattern: str, numbers: Mapping[str, str], is_array: bool) -> str:
    """A backslash anywhere turns all of its symbols off. An unknown symbol stays as it is."""
    if "\\" in pattern:
        return literal(re.sub(r"\\(.?)", r"\1", pattern))
    numbers = {**numbers, "a": "{task}" if is_array else NO_INDEX}

    def piece(found: re.Match[str]) -> str:
        if (number := numbers.get(found[2])) is None:
            return "%" if found[0] == "%%" else _NAMED.get(found[2], literal(found[0]))
        width = min(int(found[1] or 0), 10)
        return number.zfill(width) if number.isdigit() else number.replace("}", f":0{width}}}" if width else "}", 1)

    return re.sub(r"(?s)%([0-9]{0,9})(.?)|[^%]+", piece, pattern)
