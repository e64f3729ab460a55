"""A TOML file as a tree that remembers its lines. `tomllib` reads the values but keeps no positions."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from treadle.config.source import Place
from treadle.model.errors import InputError, suggestion

FORMAT_VERSION = 1
MAX_DEPTH = 64
MAX_TOKENS = 1_000_000
MAX_WORD_LENGTH = 1000

_Address = tuple[str | int, ...]
_TOKEN = re.compile(
    r"""
      "{3} (?: \\. | "{1,2}+(?!") | [^"\\] )*+ "{0,5}  |  " (?: \\. | [^"\\\n] )*+ "?
    | '{3} (?: '{1,2}+(?!') | [^'] )*+ '{0,5}          |  ' [^'\n]*+ '?
    | \# [^\n]*+  |  [^\s"'\#\[\]{}=,.]++  |  \S  |  \n
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Node:
    value: object
    """A `dict` or `list` of nodes, or a single value."""
    place: Place

    def table(self) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.place.error("this must be a table, such as [name] or {key = value}")
        return self.value

    def items(self) -> list[Node]:
        if not isinstance(self.value, list):
            raise self.place.error("this must be a list, in square brackets")
        return self.value

    def text(self) -> str:
        """A single value, whether it was quoted or not."""
        if isinstance(self.value, dict | list):
            raise self.place.error("this must be a single value, not a table or a list")
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)

    def unknown(self, key: str, known: Iterable[str]) -> InputError:
        known = list(known)
        return self.place.error(f"unknown key{suggestion(key, known) or '; here you can set ' + ', '.join(known)}")


def parse_toml(path: Path, content: bytes) -> Node:
    """The top table, without its optional `version`."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Place(path, line).error("this is not UTF-8, which TOML requires; save the file as UTF-8") from None
    tokens = _tokens(path, text)
    try:
        # A float stays as it was typed, so that a label of 1.10 does not become 1.1.
        data = tomllib.loads(text, parse_float=lambda typed: typed.replace("_", ""))
    except ValueError as error:
        raise _syntax_error(path, text, str(error)) from None
    document = _tree(path, data, (), _Locator(tokens).lines)
    version = document.table().pop("version", None)
    if version and version.text() != str(FORMAT_VERSION):
        raise version.place.error(f"this Treadle reads version {FORMAT_VERSION} of the format, not {version.text()}")
    return document


def _tokens(path: Path, text: str) -> deque[tuple[str, int]]:
    """Each with its line. The limits are checked here because deep keys cost `tomllib` quadratic time."""
    tokens: deque[tuple[str, int]] = deque()
    line, brackets, dots = 1, 0, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        brackets += (token in ("[", "{")) - (token in ("]", "}"))
        dots = 0 if token in (",", "\n") else dots + (token == ".")
        if brackets + dots > MAX_DEPTH:
            raise Place(path, line).error(f"tables and lists may be nested at most {MAX_DEPTH} deep")
        if len(tokens) >= MAX_TOKENS:
            raise Place(path, line).error(f"a file may hold at most {MAX_TOKENS:,} keys, values and signs")
        if len(token) > MAX_WORD_LENGTH and token[0] not in "\"'#":
            raise Place(path, line).error(f"a key or number may have at most {MAX_WORD_LENGTH} characters")
        if not token.startswith("#"):
            tokens.append((token, line))
        line += token.count("\n")
    tokens.append(("\n", line))
    return tokens


def _syntax_error(path: Path, text: str, message: str) -> InputError:
    lines = text.split("\n")
    found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", message)
    if not found:
        return Place(path, len(text.rstrip().split("\n"))).error(f"not valid TOML: {message}")
    problem, number, column = found[1], int(found[2]), int(found[3])
    line = lines[number - 1].rstrip("\r")
    culprit = line[column - 1 : column]
    unquoted = re.fullmatch(r"\s*([\w.-]+)\s*=\s*([^\s\"'\[{#][^\"'#]{0,60})(#.*)?", line[:200])
    if culprit == "\r":
        problem = "a line ends in CR alone; save the file with LF or CRLF"
    elif culprit.isalpha() and not culprit.isascii():
        problem += f"; a name with {culprit!r} in it needs quotes"
    elif not culprit.isascii():
        problem += f"; retype the {unicodedata.name(culprit, 'character').lower()} there"
    elif unquoted and not problem.startswith("Cannot"):
        value = "..." if unquoted[2].startswith("http") else unquoted[2].strip()  # A webhook's URL is a secret.
        problem += f'; text needs quotes, as in {unquoted[1]} = "{value}"'
    return Place(path, number).error(f"not valid TOML at column {column}: {problem}")


class _Locator:
    """Finds the first line of every key and list item, in tokens that are known to be valid TOML."""

    def __init__(self, tokens: deque[tuple[str, int]]) -> None:
        self.lines: dict[_Address, int] = {(): 1}
        self._tokens = tokens
        self._table_counts: Counter[_Address] = Counter()
        table: _Address = ()
        while tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._value(self._key(table, "="))

    def _take(self, token: str) -> bool:
        return self._tokens[0][0] == token and bool(self._tokens.popleft())

    def _header(self) -> _Address:
        if not self._take("["):
            return self._key((), "]")
        line, array = self._tokens[0][1], self._key((), "]")
        self._take("]")
        table = (*array, self._table_counts[array])
        self._table_counts[array] += 1
        self.lines[table] = line
        return table

    def _key(self, address: _Address, end: str) -> _Address:
        while not self._take(end):
            if self._take(".") and address in self._table_counts:
                address = (*address, self._table_counts[address] - 1)
            token, line = self._tokens.popleft()
            address = (*address, tomllib.loads(f"key = {token}")["key"] if token[0] in "\"'" else token)
            self.lines.setdefault(address, line)
        return address

    def _value(self, address: _Address) -> None:
        if self._take("{"):
            while self._has_more("}"):
                self._value(self._key(address, "="))
        elif self._take("["):
            index = 0
            while self._has_more("]"):
                self.lines[*address, index] = self._tokens[0][1]
                self._value((*address, index))
                index += 1
        else:
            while self._tokens[0][0] not in ("\n", ",", "]", "}"):
                self._tokens.popleft()

    def _has_more(self, end: str) -> bool:
        while self._take(",") or self._take("\n"):
            pass
        return not self._take(end)


def _tree(path: Path, value: object, address: _Address, lines: dict[_Address, int]) -> Node:
    place = Place(path, lines[address], ".".join(step for step in address if isinstance(step, str)))
    if len(address) > MAX_DEPTH:
        raise Place(path, place.line).error(f"tables and lists may be nested at most {MAX_DEPTH} deep")
    if isinstance(value, dict):
        value = {key: _tree(path, item, (*address, key), lines) for key, item in value.items()}
    elif isinstance(value, list):
        value = [_tree(path, item, (*address, index), lines) for index, item in enumerate(value)]
    return Node(value, place)
