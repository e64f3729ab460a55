"""Command lines, as GNU's `getopt_long` reads them. Python's own `getopt` has no optional values before 3.14."""

import os
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from treadle.slurm.errors import UsageError

RELEASE: Final = "22.05.8"
"""The one whose behaviour the commands follow."""
VERSION: Final = f"slurm {RELEASE}"
"""Tools parse this line, so it has no other words."""


class Option(NamedTuple):
    name: str
    letter: str = ""
    value: str = ""
    """What the help calls its value: nothing for a flag, and in brackets where it may be left out."""
    help: str = ""
    """With none, the help leaves it out."""
    aliases: tuple[str, ...] = ()


class Parsed(NamedTuple):
    options: list[tuple[str, str | None]]
    """In the order given, each by its full name. A flag has `None`, and so has an optional value that was left out."""
    words: list[str]


_STANDARD: Final = (Option("help"), Option("usage"), Option("version", "V"))


def read(usage: str, arguments: Sequence[str], options: Sequence[Option], stop_at_word: bool = False) -> Parsed:
    """As `parse`, but it answers --help, --usage and --version itself, and then exits."""
    parsed = parse(arguments, [*options, *_STANDARD], stop_at_word)
    for name, _ in parsed.options:
        if name in ("help", "usage", "version"):
            print(VERSION if name == "version" else "\n".join([f"Usage: {usage}", *_help_lines(options)]))
            sys.exit(0)
    return parsed


def given_in(parsed: Parsed, variables: Mapping[str, str] = {}, lists: Container[str] = ()) -> dict[str, str | None]:
    """The last value of each option, but all of those in `lists`. `variables` give defaults, by option."""
    given: dict[str, str | None] = {}
    for name, value in parsed.options:
        given[name] = f"{given[name]},{value}" if name in lists and given.get(name) else value
    return {name: os.environ[each] for name, each in variables.items() if os.environ.get(each)} | given


def listed_in(given: Mapping[str, str | None], option: str) -> tuple[str, ...]:
    """An option's values, which commas separate. An empty list is refused, since it would select everything."""
    values = tuple(filter(None, (given.get(option) or "").split(",")))
    if not values and given.get(option) is not None:
        raise UsageError(f"option '--{option}' requires an argument")
    return values


def parse(arguments: Sequence[str], options: Sequence[Option], stop_at_word: bool = False) -> Parsed:
    """With `stop_at_word`, the first word that is no option ends them, as a script's name does."""
    parsed, rest = Parsed([], []), iter(arguments)
    for word in rest:
        if word == "--":
            parsed.words.extend(rest)
        elif word.startswith("--"):
            parsed.options.append(_long(word, rest, options))
        elif word.startswith("-") and word != "-":
            parsed.options.extend(_short(word, rest, options))
        else:
            parsed.words.extend([word, *rest] if stop_at_word else [word])
    return parsed


def _long(word: str, rest: Iterator[str], options: Sequence[Option]) -> tuple[str, str | None]:
    typed, equals, value = word[2:].partition("=")
    named = {name: option for option in options for name in (option.name, *option.aliases)}
    fitting = {named[typed]} if typed in named else {named[name] for name in named if typed and name.startswith(typed)}
    if not fitting:
        raise UsageError(f"unrecognized option '--{typed}'")
    if len(fitting) > 1:
        choices = " ".join(sorted(f"'--{option.name}'" for option in fitting))
        raise UsageError(f"option '--{typed}' is ambiguous; possibilities: {choices}")
    option = fitting.pop()
    if equals and not option.value:
        raise UsageError(f"option '--{option.name}' doesn't allow an argument")
    return option.name, value if equals else _next_value(option, f"--{option.name}", rest)


def _short(word: str, rest: Iterator[str], options: Sequence[Option]) -> Iterator[tuple[str, str | None]]:
    for end, letter in enumerate(word[1:], 2):
        option = next((option for option in options if option.letter == letter), None)
        if option is None:
            raise UsageError(f"invalid option -- '{letter}'")
        if option.value:
            yield option.name, word[end:] or _next_value(option, f"-{letter}", rest)
            return
        yield option.name, None


def _next_value(option: Option, typed: str, rest: Iterator[str]) -> str | None:
    """An optional value is never taken from the next word."""
    if not option.value or option.value.startswith("["):
        return None
    if (value := next(rest, None)) is None:
        raise UsageError(f"option '{typed}' requires an argument")
    return value


def _help_lines(options: Sequence[Option]) -> Iterator[str]:
    for option in options:
        if option.help:
            value = f"[={option.value[1:]}" if option.value.startswith("[") else option.value and f"={option.value}"
            yield f"  {f'-{option.letter},' if option.letter else '':3} {f'--{option.name}{value}':28} {option.help}"
