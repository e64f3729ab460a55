"""Printing for people and for scripts. Users' text stays text: no markup is read, and no escape code gets through."""

from collections.abc import Iterable, Sequence

import click

from treadle.model.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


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
