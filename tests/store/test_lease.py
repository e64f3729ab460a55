"""The lease, and the fence that it puts around every write."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.live import eventually
from tests.support.postgres import PostgresServer
from treadle.model.errors import InputError
from treadle.store.batch import Batch
from treadle.store.database import StoreFailed
from treadle.store.lease import Lease
from treadle.store.postgres import Postgres, without_password
from treadle.store.records import Records


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def fact(value):
    batch = Batch()
    batch.put_fact("value", value)
    return batch


def test_one_manager_holds_the_lease_until_it_runs_out(url):
    leases = [Lease(url, name, 600) for name in "abcd"]
    with ThreadPoolExecutor() as threads:
        terms = list(threads.map(Lease.take, leases))
    assert [term for term in terms if term] == [1]
    leader, other = leases[terms.index(1)], leases[terms.index(None)]
    assert leader.take() == 2  # As after a restart, which need not wait.
    leader.renew(2, duration_s=0)
    assert other.take() == 3
    with pytest.raises(StoreFailed, match="taken over"):
        leader.renew(2)


def test_a_deposed_leader_cannot_write(url):
    old = Records(Postgres(url, Lease(url, "a", 0).take()))
    old.commit(fact("early"))
    new = Records(Postgres(url, Lease(url, "b", 600).take()))
    with pytest.raises(StoreFailed, match="taken over"):
        old.commit(fact("late"))
    assert new.fact("value", str) == "early"


def test_a_leader_frozen_in_a_write_neither_blocks_the_takeover_nor_commits_after_it(url):
    old, standby = Records(Postgres(url, Lease(url, "a", 0).take())), Lease(url, "b", 600)
    with pytest.raises(StoreFailed), old.database.transaction():
        old.write(fact("late"))
        new = Records(Postgres(url, eventually(standby.take)))
        new.commit(fact("new"))
    assert new.fact("value", str) == "new"


def test_a_long_write_does_not_hold_up_renewals_and_is_left_alone(url):
    lease = Lease(url, "a", 600)
    records = Records(Postgres(url, term := lease.take()))
    lease.database.query("SET lock_timeout = '2s'")
    with records.database.transaction():
        records.write(fact("slow"))
        lease.renew(term)
        assert Lease(url, "b", 600).take() is None
    assert records.fact("value", str) == "slow"


def test_a_database_that_cannot_hold_every_name_is_refused(postgres):
    with pytest.raises(InputError, match="LATIN1"):
        Postgres(postgres.new_database("TEMPLATE template0 LOCALE 'C' ENCODING 'LATIN1'"))


@pytest.mark.parametrize(
    "url",
    ["postgresql://u:s3cret@db/t", "postgresql://u@db/t?password=s3cret", "host=db user=u dbname=t password=s3cret"],
)
def test_the_name_of_a_store_lacks_its_password(url):
    assert sorted(without_password(url).split()) == ["dbname=t", "host=db", "user=u"]


@pytest.mark.parametrize("password", ["x@s3cret", "x/s3cret", "s3cret%zz", "x?s3cret", "x@y/s3cret"])
def test_a_password_that_was_not_escaped_is_not_echoed(password):
    try:
        shown = without_password(f"postgresql://u:{password}@db/t")
    except InputError as error:
        shown = str(error)
    assert "s3cret" not in shown


def test_a_renewal_during_a_write_is_harmless_whatever_the_databases_own_isolation(postgres, url):
    with postgres.connect() as admin:
        admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    lease = Lease(url, "a", 600)
    records = Records(Postgres(url, lease.take()))
    with records.database.transaction():
        lease.renew(1)
        lease.view()
        records.write(fact("kept"))
    assert records.fact("value", str) == "kept"


def test_of_several_hosts_the_one_that_takes_writes_is_used(postgres):
    with closing(PostgresServer()) as replica:
        with replica.connect() as admin:
            admin.execute("CREATE DATABASE shared")
            admin.execute("ALTER DATABASE shared SET default_transaction_read_only = on")
        with postgres.connect() as admin:
            admin.execute("CREATE DATABASE shared")
        url = f"postgresql://treadle@127.0.0.1:{replica.port},127.0.0.1:{postgres.port}/shared"
        assert Lease(url, "a", 600).take() == 1
