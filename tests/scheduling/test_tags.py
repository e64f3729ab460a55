"""Counting allocation tags."""

import operator

import pytest

from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK
from treadle.scheduling.tags import TagCounts

CONTAINERS = [
    ("j1", ["team"], "n1", "/a", ["web", "cache"]),
    ("j1", ["team"], "n1", "/a", ["web"]),
    ("j2", ["team"], "n1", "/a", ["web"]),
    ("j3", [], "n1", "/a", ["web", "db"]),
    ("j3", [], "n2", "/a", ["db"]),
    ("j3", [], "n3", None, ["db"]),
]


@pytest.fixture
def tags():
    counts = TagCounts()
    for container in CONTAINERS:
        counts.add(*container)
    return counts


@pytest.mark.parametrize(
    ("namespace", "count"),
    [("self", 2), ("not-self", 2), ("all", 4), ("app-id/j2", 1), ("app-tag/team", 3), ("app-id/none", 0)],
)
def test_a_namespace_says_whose_containers_count(tags, namespace, count):
    assert tags.query("node", "n1", ["web"], namespace=namespace, job_id="j1") == count


@pytest.mark.parametrize(
    ("fold", "of_two", "of_all"), [(min, 2, 1), (max, 4, 4), (operator.add, 6, 7), (operator.mul, 8, 8)]
)
def test_an_operator_folds_the_named_tags_or_every_tag(tags, fold, of_two, of_all):
    assert tags.query("rack", "/a", ["web", "db"], operator=fold) == of_two
    assert tags.query("rack", "/a", operator=fold) == of_all


def test_a_named_tag_that_is_absent_counts_as_zero(tags):
    assert tags.query("node", "n2", ["db", "web"], operator=min) == 0
    assert tags.query("node", "empty", operator=max) == 0


def test_a_node_with_no_rack_is_in_the_default_one(tags):
    assert tags.query("rack", DEFAULT_RACK, ["db"]) == 1


def test_counts_return_to_zero_and_removing_again_does_no_harm(tags):
    tags.remove("j2", ["team"], "n1", "/a", ["db"])
    assert tags.query("node", "n1", ["db"]) == 1
    for container in CONTAINERS * 2:
        tags.remove(*container)
    assert [tags.query("rack", "/a"), tags.query("node", "n1", ["web"]), tags.query("rack", DEFAULT_RACK)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("scope", "place", "namespace", "problem"),
    [
        ("row", "n1", "all", "scope node or rack"),
        ("node", "", "all", "the name of one"),
        ("node", "n1", "self", "needs a job"),
        ("node", "n1", "notself", "did you mean 'not-self'"),
        ("node", "n1", "app-id", "needs one name"),
        ("node", "n1", "all/j1", "takes no name"),
    ],
)
def test_an_invalid_query_is_an_error(tags, scope, place, namespace, problem):
    with pytest.raises(InputError, match=problem):
        tags.query(scope, place, namespace=namespace)
