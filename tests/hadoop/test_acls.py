import pytest

from treadle.hadoop.acls import parse_acl
from treadle.model.principal import Acl


@pytest.mark.parametrize(
    ("text", "acl", "surprising"),
    [
        ("*", Acl(everyone=True), False),
        ("\n  *\n", Acl(everyone=True), False),
        (" ", Acl(), False),
        ("", Acl(), False),
        ("alice,bob", Acl(users=("alice", "bob")), False),
        ("alice ", Acl(users=("alice",)), False),
        (" staff", Acl(groups=("staff",)), False),
        ("alice staff, ops", Acl(users=("alice",), groups=("staff", "ops")), False),
        ("alice\xa0staff", Acl(users=("alice",), groups=("staff",)), False),
        ("alice *", Acl(everyone=True), True),
        ("alice,*", Acl(users=("alice", "*")), True),
        ("alice, bob", Acl(users=("alice",), groups=("bob",)), True),
        ("alice bob staff", Acl(users=("alice",), groups=("bob staff",)), True),
        ("\n    alice\n  ", Acl(groups=("alice",)), True),
        ("@staff", Acl(users=("@staff",)), True),
    ],
)
def test_hadoops_reading_with_a_warning_where_it_surprises(text, acl, surprising):
    warnings = []
    assert parse_acl(text, warnings.append) == acl
    assert len(warnings) == surprising
