"""The columns that users choose, in the three notations that Slurm has for them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, Generic, NamedTuple, TypeVar

from treadle.model.errors import suggestion
from treadle.model.text import printable
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import Option

Row = TypeVar("Row")
NULL: Final = "(null)"
"""What Slurm prints for a text that is not set."""
MAX_WIDTH: Final = 10_000
TABLE_OPTIONS: Final = (
    Option("noheader", "n", help="Print no headings."),
    Option("parsable", "p", help="End each field with |."),
    Option("parsable2", "P", help="Put | between fields."),
)


class Field(NamedTuple, Generic[Row]):
    heading: str
    value: Callable[[Row], object]
    names: str = ""
    """Separated by blanks: a letter for `%`, and words. The heading serves if there are none."""
    width: int = 10
    """In a table. A negative one puts the text on the left."""
    order: Callable[[Row], float] | None = None
    """Where the text does not sort as it should."""


class Column(NamedTuple, Generic[Row]):
    field: Field[Row]
    width: int
    """0 is whatever the text needs."""
    on_right: bool
    suffix: str = ""


class Fields(Generic[Row]):
    def __init__(self, *fields: Field[Row]) -> None:
        self.all = fields
        self._by_name = {
            name if len(name) == 1 else name.lower(): field
            for field in reversed(fields)
            for name in field.names.split() or [field.heading]
        }

    def by_letter(self, letter: str) -> Field[Row]:
        if letter not in self._by_name:
            raise UsageError(f"Invalid format specification: %{letter}")
        return self._by_name[letter]

    def by_word(self, word: str, abbreviated: bool = False) -> Field[Row]:
        """Of the fields that begin with an abbreviation, the first in the alphabet is meant."""
        words = sorted(name for name in self._by_name if len(name) > 1)
        for name in words:
            if name == word.lower() or (abbreviated and word and name.startswith(word.lower())):
                return self._by_name[name]
        raise UsageError(f'Invalid field requested: "{word[:80]}"{suggestion(word, words)}')

    def columns(self, percent_format: str, long_format: str | None) -> list[Column[Row]]:
        return self.long_format(long_format) if long_format else self.percent_format(percent_format)

    def percent_format(self, text: str) -> list[Column[Row]]:
        """`%.18i %j`, as `squeue -o` and `sinfo -o` take it."""
        prefix, *parts = re.split(r"%(\.?)([0-9]*)(.?)", text, flags=re.DOTALL)
        columns: list[Column[Row]] = [Column(Field("", lambda row: ""), 0, False, prefix)]
        for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True):
            if (letter + suffix).startswith("all"):
                raise UsageError("%all is not supported; name the fields")
            if letter == "%":
                columns[-1] = columns[-1]._replace(suffix=f"{columns[-1].suffix}%{suffix}")
            else:
                columns.append(Column(self.by_letter(letter), _width(width), bool(dot), suffix))
        return columns

    def long_format(self, text: str) -> list[Column[Row]]:
        """`JobID:.18,Name:|`, as their -O takes it."""
        columns = []
        for part in filter(None, text.split(",")):
            word, colon, rest = part.partition(":")
            _, dot, width, suffix = re.split(r"^(\.?)([0-9]*)", rest)
            columns.append(Column(self.by_word(word.strip()), _width(width) if colon else 20, bool(dot), suffix))
        return columns

    def table_format(self, text: str) -> list[Column[Row]]:
        """`JobID,State%-20`, as `sacct`, `sacctmgr` and `sshare` take it."""
        columns = []
        for part in text.replace(",", " ").split():
            word, percent, typed = part.partition("%")
            if percent and not re.fullmatch(r"-?[0-9]+", typed):
                raise UsageError(f'Invalid field requested: "{part[:80]}"')
            field = self.by_word(word, abbreviated=True)
            width = typed or str(field.width)
            columns.append(Column(field, _width(width.lstrip("-")), not width.startswith("-")))
        if not columns:
            raise UsageError("the format names no field")
        return columns

    def sort(self, rows: list[Row], text: str) -> None:
        """By letters such as `P,t,-p`."""
        for sign, letter in reversed(re.findall(r"([-+]?)([^,#])", text)):
            field = self.by_letter(letter)
            rows.sort(key=field.order or _by_text(field), reverse=sign == "-")


def _width(digits: str) -> int:
    if len(digits) > 9 or int(digits or 0) > MAX_WIDTH:
        raise UsageError(f"a field may be at most {MAX_WIDTH:,} wide")
    return int(digits or 0)


def natural_key(text: str) -> list[str]:
    """`n2` comes before `n10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _by_text(field: Field[Row]) -> Callable[[Row], list[str]]:
    return lambda row: natural_key(text_of(field, row))


def text_of(field: Field[Row], row: Row) -> str:
    return printable(str(field.value(row)))


def _padded(text: str, column: Column[Row]) -> str:
    return text.rjust(column.width) if column.on_right else text.ljust(column.width)


def _cells(columns: Sequence[Column[Row]], rows: Iterable[Row], header: bool) -> Iterator[list[str]]:
    if header:
        yield [column.field.heading for column in columns]
    for row in rows:
        yield [text_of(column.field, row) for column in columns]


def print_columns(columns: Sequence[Column[Row]], rows: Iterable[Row], header: bool) -> None:
    """As `squeue` and `sinfo` do: what is too long is cut with no mark."""
    for cells in _cells(columns, rows, header):
        pairs = zip(cells, columns, strict=True)
        print("".join(_padded(text[: column.width or None], column) + column.suffix for text, column in pairs))


def print_table(columns: Sequence[Column[Row]], rows: Iterable[Row], given: Mapping[str, str | None]) -> None:
    """As `sacct` does. `given` has the command's options."""
    header, delimiter = "noheader" not in given, given.get("delimiter") or "|"
    for number, cells in enumerate(_cells(columns, rows, header)):
        if "parsable" in given or "parsable2" in given:
            print(delimiter.join(cells) + delimiter * ("parsable2" not in given))
            continue
        is_heading = header and number == 0
        pairs = zip(cells, columns, strict=True)
        print("".join(f"{_padded(_cut(text, column.width, is_heading), column)} " for text, column in pairs))
        if is_heading:
            print("".join(f"{'-' * column.width} " for column in columns))


def _cut(text: str, width: int, is_heading: bool) -> str:
    if not width or len(text) <= width:
        return text
    return text[:width] if is_heading else f"{text[: width - 1]}+"
