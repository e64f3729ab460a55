"""Placeholders that will not do what was meant."""

import pytest

from treadle.client.slips import likely_slips
from treadle.client.spec_builder import build_spec

GRID = {"grid": {"lr": "1,2"}}


@pytest.mark.parametrize(
    ("script", "options", "said"),
    [
        ("echo ${lr}", GRID, "the command has no {lr}"),
        ("echo", GRID | {"output": "{lr}.txt"}, "the command has no {lr}"),
        ("echo {lrr}", GRID, "did you mean 'lr'?"),
        ("echo", {"output": "{index}.txt"}, "a task's index is {task}"),
        ("echo", {"error": "{taks}.txt"}, "did you mean 'task'?"),
        ("echo", {"output": "o-%a.txt"}, "%a is Slurm's"),
    ],
)
def test_a_slip_is_named_once(script, options, said):
    [slip] = likely_slips(build_spec(["sh", "-c", script], options))
    assert said in slip


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("echo {lr} | awk '{print}'", GRID | {"output": "{job}/{lr}-{task:03}.txt"}),
        ("echo $TREADLE_VALUE_lr", GRID),
        ("echo", GRID | {"env": {"LR": "{lr}"}}),
        ("echo", {"each": ["a", "b"], "output": "{}.txt"}),
        ("echo {anything}", {"output": "100%accuracy.txt"}),
    ],
)
def test_nothing_is_said_of_the_usual(script, options):
    assert list(likely_slips(build_spec(["sh", "-c", script], options))) == []
