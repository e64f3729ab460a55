"""Commands that read their script from standard input. With none they would run nothing, and succeed."""

import re
from itertools import dropwhile
from typing import Final

from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec
from treadle.model.sweeps import EACH

_SWITCHES: Final = {
    r"(a|ba|da|z|m?k|t?c|fi)?sh": r"[-+][abd-z]+|pipefail|errexit|nounset|xtrace|--(login|norc|noprofile|posix)",
    r"(python|pypy)[0-9.]*": r"-[bBEiIOPqsSu]+",
    r"R": r"-q|--(vanilla|slave|quiet|no-echo|(no-)?save)",
    r"(perl|ruby|lua|tclsh)[0-9.]*|node|julia|php": r"-w",
}
"""By interpreter: the arguments that neither are a program, nor name one, nor make it print something and exit."""
_PREFIX: Final = re.compile(r"(.*/)?(env|nice|nohup|time)|\w+=.*")


def check_has_script(spec: JobSpec) -> None:
    """For a job that a caller sends. In a scenario or a history, the command is only a name."""
    if not (spec.attach or spec.input or spec.input_file or spec.script) and reads_script_from_input(spec):
        raise InputError(
            "the command would read its script from standard input, and there is none, so it would run "
            "nothing; name a script, or for a prompt use `treadle run --pty`"
        )


def reads_script_from_input(spec: JobSpec) -> bool:
    program, *arguments = list(dropwhile(_PREFIX.fullmatch, spec.command)) or [""]
    name = program.rpartition("/")[2]
    switches = next((switches for names, switches in _SWITCHES.items() if re.fullmatch(names, name)), None)
    if switches is None or EACH in spec.grid:
        return False
    operand = next((word for word in arguments if not re.fullmatch(switches, word)), None)
    return operand in (None, "-") or (name.endswith("sh") and arguments[0] == "-s")
