"""Sets of tasks and arrays' indexes, against Python's own sets and lists."""

from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.model.arrays import TaskArray, array_text, singly
from treadle.model.errors import InputError
from treadle.model.task_sets import TaskSet

SETS = st.sets(st.integers(0, 20)) | st.sets(st.integers(0, 300), min_size=60)
RANGES = st.builds(
    lambda start, count, step: range(start, start + count * step, step),
    *(st.integers(0, 40), st.integers(1, 12), st.integers(1, 6)),
)


def tasks(numbers):
    return TaskSet.of(singly(numbers))


@given(SETS, SETS)
def test_a_task_set_is_a_set(one, other):
    assert [number for number in range(-1, 302) if number in tasks(one)] == sorted(one)
    assert (tasks(one) & tasks(other), len(tasks(one) & tasks(other))) == (tasks(one & other), len(one & other))
    assert (tasks(one) - tasks(other), tasks(one) | tasks(other)) == (tasks(one - other), tasks(one | other))
    grown, shrunk = tasks(one), tasks(one)
    grown.add(tasks(other))
    shrunk.discard(tasks(other))
    assert (grown, shrunk) == (tasks(one | other), tasks(one - other))
    assert [grown.pop_first() for _ in range(len(grown))] == sorted(one | other)


@given(st.lists(RANGES, min_size=1, max_size=4), st.lists(RANGES, max_size=3))
def test_indexes_and_positions_turn_into_each_other(candidates, named):
    parts = [part for at, part in enumerate(candidates) if set(part).isdisjoint(chain(*candidates[:at]))]
    array, indexes = TaskArray.parse(array_text(parts)), list(chain(*parts))
    chosen = array.tasks_with(named)
    assert chosen == tasks(at for at, index in enumerate(indexes) if index in chain(*named))
    assert list(chain(*array.indexes_of(chosen))) == [index for index in indexes if index in chain(*named)]


@pytest.mark.parametrize(
    ("text", "problem"), [("1-3%2", "no throttle"), ("0-999999:2", "separate runs"), ("", "not part")]
)
def test_tasks_that_are_named_badly_are_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        TaskArray.parse("0-999999").chosen_by(text)
