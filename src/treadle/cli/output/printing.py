"""Printing for people and for scripts. Users' text stays text: no markup is read, and no escape code gets through."""

import os
import select
from collections.abc import Iterable, Sequence

import click

from treadle.model.errors import TreadleError
from treadle.model.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def note(text: str) -> None:
    """Prints a message of Treadle's to standard error, apart from what scripts read."""
    click.echo(f"treadle: {printable(text)}", err=True)


def write_bytes(data: bytes, is_stderr: bool = False) -> None:
    """A job's output. Python's own streams lose what a non-blocking pipe has no room for, if they are unbuffered."""
    fd, rest = 2 if is_stderr else 1, memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TreadleError(f"cannot write the job's output: {error.strerror}") from None


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never cut or wrapped, so that `grep` works."""
    lines = [list(headings), *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(_width(line[column]) for line in lines) for column in range(len(headings))]
    for number, line in enumerate(lines):
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        click.secho("  ".join(padded).rstrip(), bold=True if number == 0 else None)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Names and values, without those that have no value."""
    shown = [(name, value) for name, value in fields if value not in (None, "")]
    width = max(len(name) for name, _ in shown)
    for name, value in shown:
        click.echo(f"{click.style(printable(name).ljust(width), bold=True)}  {printable(str(value))}")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
