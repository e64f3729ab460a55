"""A task for each combination of values. A value is only ever text: one argument, or one word of a shell's script."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Final

from treadle.model.arrays import MAX_TASKS
from treadle.model.errors import InputError

EACH: Final = ""
"""The name of the values that `{}` stands for."""
MAX_VALUE_LENGTH: Final = 30_000
_PLACEHOLDER: Final = re.compile(r"(?<!\$)\{(\w*)\}")
_SHELLS: Final = ("sh", "bash", "dash", "zsh", "ksh")

Grid = Mapping[str, list[str]]


def check_grid(grid: Grid) -> None:
    for name, values in grid.items():
        what = f"the grid's {name}" if name else "the list"
        if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]{0,63})?", name):
            raise InputError(f"{name[:80]!r} cannot name a value of a grid: use letters, digits and _")
        if not values:
            raise InputError(f"{what} has no values")
        if max(map(len, values)) > MAX_VALUE_LENGTH or "\0" in "".join(values):
            raise InputError(f"a value of {what} holds a NUL, or is over {MAX_VALUE_LENGTH:,} characters")
    if combinations(grid) > MAX_TASKS:
        raise InputError(f"the sweep has {combinations(grid):,} tasks; a job may have {MAX_TASKS:,}")


def combinations(grid: Grid) -> int:
    return math.prod(map(len, grid.values()))


def values_at(grid: Grid, index: int) -> dict[str, str]:
    """The last name changes fastest."""
    values = {}
    for name in reversed(list(grid)):
        index, place = divmod(index, len(grid[name]))
        values[name] = grid[name][place]
    return values


def variable_for(name: str) -> str:
    return f"TREADLE_VALUE_{name}" if name else "TREADLE_VALUE"


def placeholders(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in _PLACEHOLDER.findall(text)]


def filled(text: str, values: Mapping[str, str]) -> str:
    """Braces that name no value stay, as awk and JSON need them to."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def command_for(command: list[str], values: Mapping[str, str]) -> list[str]:
    """With no `{}` in the command, the list's value is its last argument, as with xargs."""
    script = _script_position(command)
    words = [_in_script(word, values) if at == script else filled(word, values) for at, word in enumerate(command)]
    return [*words, values[EACH]] if EACH in values and EACH not in placeholders(command) else words


def _script_position(command: list[str]) -> int | None:
    """Of the text in `sh -c TEXT`, also behind a wrapper such as `env` or `nice`."""
    for at, word in enumerate(command):
        if word.rpartition("/")[2] in _SHELLS:
            options = (
                after for after in range(at + 1, len(command)) if re.fullmatch(r"-[a-z]*c[a-z]*", command[after])
            )
            return next((after + 1 for after in options), None)
    return None


def _in_script(script: str, values: Mapping[str, str]) -> str:
    """A value pasted into a script would be run. So the script is given its variable, quoted to suit the place."""
    inside: list[str] = []

    def rewrite(found: re.Match[str]) -> str:
        mark, name, quote = found[0], found[1], inside[-1] if inside else ""
        if name in values:
            variable = f"${{{variable_for(name)}}}"
            return {'"': variable, "'": f"'\"{variable}\"'"}.get(quote, f'"{variable}"')
        if mark == (")" if quote == "(" else quote) or (quote == "'" and mark == "\\'"):
            inside.pop()
        elif quote != "'" and (mark == "$(" or (mark in ("'", '"', "(") and quote != '"')):
            inside.append(mark[-1])
        return mark

    return re.sub(rf"""{_PLACEHOLDER.pattern}|\\.|^\s*#.*|\$\(|['"()]""", rewrite, script, flags=re.MULTILINE)
