import random

import pytest

from treadle.model.errors import InputError
from treadle.model.hostlists import expand, fold, fold_counts
from treadle.model.placeholders import fill, fill_variables, literal


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n1", "n1"),
        ("n[1-3,5],gpu[08-09]", "n1 n2 n3 n5 gpu08 gpu09"),
        ("n[9-10]", "n9 n10"),
        ("n[2,1],login,n3", "n2 n1 login n3"),
        ("n[9,010]", "n9 n010"),
    ],
)
def test_a_list_is_folded_and_expanded_in_its_order(text, names):
    assert (expand(text), fold(names.split())) == (names.split(), text)


def test_any_names_come_back_as_they_were():
    chance = random.Random(1)
    for _ in range(500):
        names = [chance.choice(["n", "n0", "a1b", ""]) + str(chance.randrange(12)) for _ in range(chance.randrange(8))]
        assert expand(fold(names)) == names


def test_several_brackets_give_every_combination():
    assert expand("r[1-2]n[1-2]") == ["r1n1", "r1n2", "r2n1", "r2n2"]


@pytest.mark.parametrize("text", ["n[1-", "n1]", "n[3-1]", "n[a]", "n[]", "n[1-999999999]", "a[1-999]b[1-999]"])
def test_a_bad_or_huge_list_is_refused(text):
    with pytest.raises(InputError):
        expand(text)


def test_counts_are_folded():
    assert fold_counts([2, 2, 2, 1, 0.5]) == "2(x3),1,0.5"


def test_placeholders_are_padded_and_users_text_stays_text():
    assert fill(literal("{job}$") + "{job:03}-{other}-${job}", {"job": "7"}) == "{job}$007-{other}-${job}"


def test_a_variable_is_left_out_where_its_placeholder_has_no_value():
    assert fill_variables({"A": "{job}{x}", "B": "{restarts}"}, {"job": "7"}) == {"A": "7{x}"}
