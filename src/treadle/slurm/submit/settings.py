"""How a row of the table of options gets its value: from the script, then variables, then the command line."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, Self, TypeVar

from treadle.model.errors import InputError, suggestion
from treadle.slurm import getopt
from treadle.slurm.errors import UsageError

T = TypeVar("T")
Source = Literal["script", "variable", "command line"]
_PREFIXES: Final = {"sbatch": ("SBATCH_",), "salloc": ("SALLOC_",), "srun": ("SLURM_", "SRUN_")}


class Setting(Generic[T]):
    """One option. On a `Settings` it reads as its value, or as `None` if it was not given."""

    def __init__(
        self,
        spelling: str,
        read: Callable[[str], T],
        help: str,
        variables: str = "",
        *,
        only: str = "sbatch srun salloc",
        bare: str = "",
        rivals: str = "",
        undoes: str = "",
    ) -> None:
        """`spelling` is as in `-N --nodes N`. `bare` stands for an optional value that is left out.

        Of `variables`, those with a command's prefix are that command's. If it has none such, it takes the others,
        with its prefix added. Options with the same `rivals` exclude each other. `undoes` names an option that
        this one takes back, if that was given earlier.
        """
        words = spelling.split()
        name, *aliases = (word[2:] for word in words if word.startswith("--"))
        letter = "" if words[0].startswith("--") else words[0][1]
        self.option = getopt.Option(name, letter, "" if words[-1].startswith("-") else words[-1], help, tuple(aliases))
        self.read = read
        self.commands = only.split()
        self.bare = bare
        self.rivals = rivals
        self.undoes = undoes
        self._variables = variables.split()

    def __get__(self, settings: "Settings", owner: type) -> T | None:
        value: T | None = settings.values.get(self.option.name)
        return value

    def variables(self, command: str) -> list[str]:
        """A later one overrides an earlier one."""
        prefixes, any_prefix = _PREFIXES[command], sum(_PREFIXES.values(), ())
        own = [name for name in self._variables if name.startswith(prefixes)]
        return own or [prefixes[0] + name for name in self._variables if not name.startswith(any_prefix)]


class Given(NamedTuple):
    name: str
    text: str | None
    place: str = ""
    """The line or the variable, for a message."""


class Settings:
    ROWS: ClassVar[list[Setting[Any]]]

    def __init__(self, command: str) -> None:
        self.command = command
        self.values: dict[str, Any] = {}
        self._rows = {row.option.name: row for row in self.ROWS if command in row.commands}
        self._options = [row.option for row in self._rows.values()]
        self._sources: dict[str, Source] = {}

    def command_line(self, usage: str, arguments: Sequence[str]) -> tuple[list[Given], list[str]]:
        """Its options, and the words after them."""
        try:
            parsed = getopt.read(usage, arguments, self._options, stop_at_word=True)
        except UsageError as error:
            raise self._with_advice(error) from None
        return [Given(name, text) for name, text in parsed.options], parsed.words

    def directive(self, words: Sequence[str], place: str) -> list[Given]:
        try:
            parsed = getopt.parse(words, self._options)
        except UsageError as error:
            raise UsageError(f"{place}: {self._with_advice(error)}") from None
        for word in parsed.words:
            raise UsageError(f"{place}: Invalid directive found in batch script: {word[:80]!a} is not an option")
        return [Given(name, text, place) for name, text in parsed.options]

    def take(
        self, typed: Iterable[Given], directives: Iterable[Given] = (), env: Mapping[str, str] = os.environ
    ) -> Self:
        self._take(directives, "script")
        self._take(self._variables(env), "variable")
        self._take(typed, "command line")
        return self

    def typed(self) -> Self:
        """What the command line alone says."""
        alone = type(self)(self.command)
        alone.values = {name: value for name, value in self.values.items() if self._sources[name] == "command line"}
        return alone

    def _variables(self, env: Mapping[str, str]) -> Iterator[Given]:
        for name, row in self._rows.items():
            for variable in filter(env.__contains__, row.variables(self.command)):
                text = env[variable]
                if not row.option.value:
                    if re.fullmatch(r"(?i)|yes|-?0*[1-9][0-9]*", text):
                        yield Given(name, None, variable)
                elif text or row.option.value.startswith("["):
                    yield Given(name, text or None, variable)

    def _take(self, all_given: Iterable[Given], source: Source) -> None:
        for given in all_given:
            row = self._rows[given.name]
            if given.text == "":  # As a template leaves it when it has nothing to say.
                self.values.pop(given.name, None)
                continue
            self.values.pop(row.undoes, None)
            if row.rivals:
                self._displace_rivals(row, source)
            try:
                self.values[given.name] = row.read(row.bare if given.text is None else given.text)
            except InputError as error:
                shown = f"--{given.name}" + ("" if given.text is None else f"={given.text[:80]}")
                raise UsageError(f"{given.place and f'{given.place}: '}{shown}: {error}") from None
            self._sources[given.name] = source

    def _displace_rivals(self, row: Setting[Any], source: Source) -> None:
        for name in [name for name in self.values if self._rows[name].rivals == row.rivals]:
            if name != row.option.name and self._sources[name] == source:
                raise InputError(f"--{name} and --{row.option.name} are mutually exclusive")
            del self.values[name]

    def _with_advice(self, error: UsageError) -> UsageError:
        unknown = re.fullmatch(r"unrecognized option '(.*)'", str(error))
        known = (f"--{option.name}" for option in self._options if option.help)
        return UsageError(f"{error}{suggestion(unknown[1][:80], known)}") if unknown else error
