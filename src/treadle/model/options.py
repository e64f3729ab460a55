"""What a field of `JobSpec` can declare about itself. Every front end reads these declarations."""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct


class Visibility(Enum):
    """Where a field appears beside the live job. Users save and share histories, so they must hold no secret."""

    PRIVATE = auto()
    HISTORY = auto()
    SCENARIOS = auto()
    """Histories keep it, and a scenario's jobs take it under the field's own name."""


Kind = Literal[
    "flag",
    "int",
    "positive",
    "number",
    "memory",
    "duration",
    "time_limit",  # A duration that users of Slurm may mean as minutes.
    "signal",
    "moment",
    "text",
    "argument",  # Text that a task gets byte for byte.
    "bytes",
    "names",
    "job_ids",
    "words",  # Commas separate them too. The metavar lists those to choose from.
    "labels",
    "amounts",
    "variables",
    "grid",
    "values",  # A list, which the command line reads from a file.
    "directory",
    "file",
    "image",  # A path, or a name in a registry.
    "mounts",
]
"""How a value is written. `cli/jobs/options.py` reads each kind from text, and `client/spec_builder.py` converts it."""


class Option(Struct, frozen=True):
    """A way for users to set a field: a flag of `run` and `submit`, a key of a job file, and a keyword in Python."""

    flags: str
    """Such as `--queue -q`. A name without dashes is for Python alone."""
    kind: Kind | tuple[str, ...]
    """A tuple lists the words to choose from."""
    help: str = ""
    metavar: str | None = None
    once: bool = False
    """A second value is refused, where a user might expect it to add to the first."""

    def keyword(self, field: str) -> str:
        """The flag as an identifier, and in the plural where the field is: `--job-tag` is `job_tags`."""
        name = self.flags.split()[0].lstrip("-").replace("-", "_")
        return field if field == f"{name}s" else name
