"""Jobs share the large parts that they have in common, and each still has exactly what it was given."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.clusters import cluster
from treadle.model.environments import layers_of
from treadle.model.task_variables import inherited

USUAL = {f"NAME{n}": "x" * 1000 for n in range(40)}
CHANGES = st.dictionaries(st.sampled_from(["NAME0", "NAME1", "SEED"]), st.sampled_from([None, "", "1", "y" * 50_000]))


@given(st.lists(st.tuples(CHANGES, st.booleans()), max_size=8))
def test_each_job_has_its_own_variables_and_nothing_is_counted_after_the_last(steps):
    sim, live = cluster(), {}
    sim.submit("keeper", hold=True)
    for number, (changes, ends_one) in enumerate(steps):
        live[str(number)] = {name: value for name, value in (USUAL | changes).items() if value is not None}
        sim.submit(str(number), env=dict(live[str(number)]), input=bytes(number % 2))
        if ends_one:
            del live[oldest := next(iter(live))]
            sim.cancel(oldest)
            sim.cluster.jobs.forget(oldest)
        assert {name: inherited(sim.run(name).submission.spec) for name in live} == live
    for name in live:
        sim.cancel(name)
        sim.cluster.jobs.forget(name)
    assert sim.jobs.payloads["ann"].bytes == 0


def test_jobs_from_two_shells_keep_two_environments():
    sim, other = cluster(), dict.fromkeys(USUAL, "z" * 1000)
    for number in range(20):
        sim.submit(str(number), env=(USUAL, other)[number % 2] | {"SEED": str(number)})
    assert len({id(layers_of(sim.run(str(number)).submission.spec.env)[0]) for number in range(20)}) == 2


def test_an_environment_is_shared_on_after_the_newest_job_that_had_it_has_gone():
    sim = cluster()
    for name in ("first", "brief"):
        sim.submit(name, env=dict(USUAL), input=name.encode())
    sim.cancel("brief")
    sim.cluster.jobs.forget("brief")
    assert sim.submit("last", env=dict(USUAL)).submission.spec.env is sim.run("first").submission.spec.env


def test_a_grid_keeps_the_order_of_its_names():
    sim = cluster()
    sim.submit("one", grid={"a": ["1", "2"], "b": ["3"]})
    assert list(sim.submit("two", grid={"b": ["3"], "a": ["1", "2"]}).submission.spec.grid) == ["b", "a"]
