"""How sbatch, srun and salloc read what they are asked for. No cluster is needed."""

import codecs
import re
import shlex
from datetime import datetime

import pytest

from tests.support.needs import PROJECT
from treadle.model.errors import InputError
from treadle.model.placeholders import fill
from treadle.model.signals import WarningSignal
from treadle.slurm import values
from treadle.slurm.errors import UsageError
from treadle.slurm.submit import features, patterns
from treadle.slurm.submit.options import HARMLESS, Request
from treadle.slurm.submit.scripts import read_script
from treadle.slurm.submit.shapes import shapes
from treadle.slurm.submit.steps import Room, part_of_room


def asked(line, command="sbatch", script="", **env):
    request = Request(command)
    directives = request.directive(shlex.split(script), "job.sh, line 2")
    return request.take(request.command_line("", shlex.split(line))[0], directives, env)


def options_in(heading):
    page = (PROJECT / "docs/slurm.md").read_text()
    return set(re.findall(r"`--([a-z-]+)", page.partition(f"# {heading}\n")[2].partition("\n#")[0]))


def test_the_manual_lists_the_options_of_the_table():
    assert options_in("Ignored options") == {row.option.name for row in HARMLESS}
    assert options_in("Options") >= {row.option.name for row in Request.ROWS if row.option.help}


def test_the_command_line_overrides_variables_and_those_the_script():
    request = asked(
        "-J typed --mem-per-cpu=1G", script="-J a -t 1 -c 3 --mem=5", SBATCH_JOB_NAME="b", SBATCH_TIMELIMIT="2"
    )
    assert request.values == {"job-name": "typed", "time": 120, "cpus-per-task": 3, "mem-per-cpu": 1024}


def test_the_later_of_requeue_and_no_requeue_holds():
    assert not asked("--requeue", script="--no-requeue").no_requeue
    assert not asked("", script="--no-requeue", SBATCH_REQUEUE="1").no_requeue
    assert asked("--requeue --no-requeue").no_requeue


def test_each_command_has_its_own_variables():
    env = {"SBATCH_PARTITION": "b", "SALLOC_PARTITION": "a", "SLURM_PARTITION": "r", "SLURM_NTASKS": "4"}
    found = [(each.partition, each.ntasks) for each in (asked("", c, **env) for c in ("sbatch", "salloc", "srun"))]
    assert found == [("b", None), ("a", None), ("r", 4)]
    assert [asked("", SBATCH_WAIT=text).wait for text in ("", "yes", "2", "0", "no")] == [True] * 3 + [None] * 2


def test_an_empty_value_takes_an_option_back():
    assert asked("--dependency= -C ''", script="-C a100").values == {}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--reservation=x", "--reservation=x: Treadle does not have this option"),
        ("--exclusive=user", "--exclusive=user: "),
        ("-m plane=2", "--distribution=plane=2: Treadle takes only block or cyclic"),
        ("--gpu-bind=closest", "--gpu-bind=closest: "),
        ("--mpi=pmix", "--mpi=pmix: Treadle has no PMI"),
        ("-M other", "--clusters=other: "),
        ("--mem=1.5G", "--mem=1.5G: write a whole number"),
        ("-N 0", "--nodes=0: "),
        ("-N 4-2", "upwards"),
        ("--gres=gpu:1,gpu:2", "each resource once"),
        ("--signal=USR3@1", "is not a signal"),
        ("--begin=25:00", "write a time"),
        ("--partiton=a", "did you mean '--partition'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(line, said):
    with pytest.raises(UsageError, match=said):
        asked(line, "srun")


def test_a_refusal_names_the_line_or_the_variable():
    with pytest.raises(UsageError, match=r"job\.sh, line 2: --time=soon"):
        asked("", script="-t soon")
    with pytest.raises(UsageError, match="SBATCH_RESERVATION: --reservation"):
        asked("", SBATCH_RESERVATION="x")


def test_units():
    minutes = {"5": 5, "1:30": 2, "1:00:00": 60, "1-2": 1560, "1-0:5": 1445, "1-0:0:1": 1441, "0": 0, "infinite": 0}
    assert {text: values.time_limit_s(text) / 60 for text in minutes} == minutes
    assert list(map(values.memory_mib, ("100", "1K", "512MB", "4g", "1T"))) == [100, 1, 512, 4096, 1 << 20]
    gres = values.resources("gpu:a100:2,fpga,gres/seats:2k")
    assert gres == {"gpu": (2, "a100"), "fpga": (1, None), "seats": (2048, None)}
    assert [values.resources(text)["gpu"] for text in ("gpu:2", "gpu:2080ti")] == [(2, None), (1, "2080ti")]
    assert values.warning("B:sigusr1@90") == WarningSignal("USR1", 90, "first")
    assert values.warning("12") == WarningSignal("USR2", 60, "steps")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now+90", "2030-06-15 12:31:30"),
        ("now+2hours", "2030-06-15 14:30"),
        ("16:00", "2030-06-15 16:00"),
        ("4:00PM", "2030-06-15 16:00"),
        ("noon", "2030-06-16 12:00"),
        ("teatime", "2030-06-15 16:00"),
        ("tomorrow", "2030-06-16"),
        ("2031-01-20T12:34:56", "2031-01-20 12:34:56"),
        ("01/20", "2031-01-20"),
        ("012032", "2032-01-20"),
    ],
)
def test_moments(text, moment):
    assert values.moment_s(text, datetime(2030, 6, 15, 12, 30)) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", [(1, None, 1, 0, None)]),
        ("-n 8 -c 2 --mem-per-cpu=100 --gpus-per-task=1", [(None, 8, 2, 1, 200)]),
        ("-n 4 --mem=1G", [(1, 4, 4, 0, 1024), (2, 4, 2, 0, 1024), (4, 4, 1, 0, 1024)]),
        ("-N 2 -n 3", [(2, 3, 2, 0, None)]),
        ("-N 4 -n 2", [(2, 2, 1, 0, None)]),
        ("--ntasks-per-node=2 -w n[1-3]", [(3, 6, 2, 0, None)]),
        ("-n 5 --ntasks-per-node=4 -N 1-2", [(2, 5, 3, 0, None)]),
        (
            "--gpus=4 --mem-per-gpu=10 --cpus-per-gpu=3",
            [(1, None, 12, 4, 40), (2, None, 6, 2, 20), (4, None, 3, 1, 10)],
        ),
        ("-N 2 --gres=gpu:2 --ntasks-per-gpu=1", [(2, 4, 2, 2, None)]),
        ("-N 1 --gpus=4 --gpus-per-task=2", [(1, 2, 2, 4, None)]),
        ("-N 1 -n 16 -O", [(1, 16, 1, 0, None)]),
    ],
)
def test_shapes_as_nodes_ranks_vcores_gpus_and_memory(line, expected):
    assert shapes(asked(line)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "-N 2 --gpus=3",
        "-N 1 -n 3 --ntasks-per-node=2",
        "-N 2 -w n1",
        "--mem-per-gpu=1G",
        "-N 1 -n 2 --gres=gpu:1 --gpus-per-task=1",
        "--gres=gpu:1 --gpus-per-node=2",
    ],
)
def test_counts_that_contradict_each_other_are_refused(line):
    with pytest.raises(InputError, match="--"):
        shapes(asked(line))


@pytest.mark.parametrize(
    ("line", "env", "expected"),
    [
        ("", {}, (2, 2, 0, None)),
        ("", {"SLURM_NTASKS": "4", "SLURM_GPUS_PER_TASK": "1"}, (2, 4, 1, None)),
        ("--gpu-bind=none", {"SLURM_NTASKS": "4", "SLURM_GPUS_PER_TASK": "1"}, (2, 4, 0, None)),
        ("--ntasks-per-node=1", {"SLURM_NTASKS": "4"}, (2, 2, 0, None)),
        ("-n 1 --gres=gpu:1", {"SLURM_NNODES": "2"}, (1, 1, 0, 1)),
        ("--gres=none -x n1", {}, (1, 1, 0, 0)),
        ("--gpus=2 -c 2", {}, (2, 4, 0, 1)),
    ],
)
def test_a_step_as_nodes_ranks_own_gpus_and_shared_gpus(line, env, expected):
    room = Room("1", None, "1", "job", "ann", {name: {"vcores": 4, "gpus": 2} for name in ("n1", "n2")})
    fields = part_of_room(None, asked(line, "srun", **env), room)
    assert (fields["step"].nodes, fields["count"], fields["gpus"], fields["step"].node_gpus) == expected


LABELS = {"n1": {"card": "a100", "ib": "true"}, "n2": {"card": "h100", "ib": "true"}, "n3": {"card": "a100"}}


def test_features_are_labels():
    assert features.wanted("a100&ib", LABELS) == ({"card": "a100", "ib": "true"}, ["n1"], True, None)
    assert features.wanted("card=h100", LABELS).labels == {"card": "h100"}
    assert features.wanted("(a100|h100|v100),ib", LABELS) == ({"ib": "true"}, ["n1", "n2"], False, None)
    assert features.wanted("[a100|h100]", LABELS).same == "card"


@pytest.mark.parametrize("text", ["v100", "a100&h100", "a100*2", "a100|h100&ib", "!ib", "[a100|ib]", "a100&"])
def test_a_constraint_that_cannot_be_met_or_read_is_refused(text):
    with pytest.raises(InputError):
        features.wanted(text, LABELS)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("%x-%J-%3t-%a", "a%j{id}-7.0-002-4294967294"),
        ("100%%j%z%", "100%j%z%"),
        ("{id}$%j", "{id}$7"),
        (r"a\%j", "a%j"),
    ],
)
def test_patterns(pattern, name):
    known = {"name": "a%j{id}", "id": "7", "step": "0", "rank": "2"}
    assert fill(patterns.translate(pattern, patterns.OF_A_STEP, False), known) == name


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "job.sh").write_bytes(content)
        return read_script("job.sh")

    return read


def test_a_script_from_windows_is_mended(saved):
    plain = b"#!/bin/sh\n\n# note\n#SBATCH -J 'a b' # -c 2\ntrue\n"
    script = saved(codecs.BOM_UTF8 + plain.replace(b"\n", b"\r\n"))
    assert (script.content, list(script.directives())) == (plain, [(["-J", "a b"], "job.sh, line 4")])


@pytest.mark.parametrize(
    ("content", "said"),
    [("#!/bin/sh\n".encode("utf-16"), "UTF-16"), (b"#!/bin/sh\rtrue\r", "line 1"), (b"\n#!/bin/sh\n", "first line")],
)
def test_what_is_no_script(saved, content, said):
    with pytest.raises(InputError, match=said):
        saved(content)


@pytest.mark.parametrize(
    "line", [" #SBATCH -c 2", "# SBATCH -c 2", "#sbatch -c 2", "#SBTACH --mem=1G", "#SLURM -c 2", "true\n#SBATCH -c 2"]
)
def test_a_directive_that_does_not_count_is_pointed_out(saved, line):
    script = saved(f"#!/bin/sh\n##SBATCH -c 3\n# sbatch -N 2 job.sh\n{line}\n".encode())
    [warning] = script.warnings()
    assert (list(script.directives()), warning.split(":")[0]) == ([], f"job.sh, line {4 + line.count(chr(10))}")
