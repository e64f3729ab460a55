"""What one user, one node or one jump of the clock must not be able to do to the rest."""

import math
from pathlib import Path

import pytest

from tests.support.clusters import Sim, cluster, config, job_spec, node, queue
from treadle.cluster.jobs.restrictions import imposed_after
from treadle.config.queues.file import parse_queue_file
from treadle.config.settings.schema import ManagerSettings
from treadle.model.applications import Application, RequestKey
from treadle.model.arrays import TaskArray
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import Forbidden, InputError, Refused
from treadle.model.job_spec import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.principal import Acl, Principal
from treadle.model.queues import PlacementRule, QueueConfig
from treadle.model.requirements import Requirements
from treadle.model.rules import Rules
from treadle.scheduling.queues.routing import route, routing_notice
from treadle.scheduling.queues.tree import QueueTree
from treadle.security.authorize import Authorizer

ANN = Principal("ann")


def with_application(**application):
    sim = cluster(watch_masters=True)
    run = sim.cluster.jobs.submit_application("1", job_spec(), Application("SPARK", **application), ANN, 0)
    sim.cluster.step(0)
    return sim, run


def test_with_no_queue_file_a_user_cannot_take_a_second_share_or_anothers():
    sim = Sim(QueueConfig.per_user(), Rules())
    sim.submit("own", "ann")
    for other in ("bob", "made-up"):
        with pytest.raises(Refused, match="each user has one queue"):
            sim.submit("other", other)
        with pytest.raises(Refused, match="each user has one queue"):
            sim.move("own", other)


def routed(text, requested, who=ANN, **settings):
    parsed = parse_queue_file(Path("q.toml"), text.encode(), None, ManagerSettings(**settings))
    return route(QueueTree(parsed.config), who, requested)


@pytest.mark.parametrize("rules", ["", 'placement = ["specified", "user"]\n'])
@pytest.mark.parametrize("name", ["Adhoc", "made-up", "bob.below", "team.new"])
def test_a_name_that_the_queue_file_lacks_makes_a_queue_only_for_an_administrator(rules, name):
    text = f"{rules}[queues.adhoc]\n[queues.team]\nparent = true\n"
    assert routed(text, name) == "root.ann"
    assert routed(text, "adhoc") == "root.adhoc"
    assert routed(text, name, Principal("boss", is_admin=True)) == f"root.{name}"


def test_an_operator_may_let_anyone_make_queues_by_saying_so():
    assert routed("[queues.a]", "new", allow_undeclared_queues=True) == "root.new"
    assert routed('placement = [{ rule = "specified", create = true }, "user"]', "new") == "root.new"


def test_a_user_is_told_of_a_job_that_went_to_another_queue():
    many = QueueTree(config(*(queue(f"team{number}-batch") for number in range(300))))
    for slip in ("team123-btach", "taem123-batch"):
        assert routing_notice(many, "job 7 is", slip, "root.ann").endswith("did you mean 'team123-batch'?")
    said = routing_notice(QueueTree(config(queue("adhoc"))), "job 7 is", "Adhoc", "root.ann")
    assert said == "job 7 is in root.ann, since the queue file has no queue Adhoc; did you mean 'adhoc'?"
    assert routing_notice(QueueTree(config(queue("adhoc"))), "job 7 is", "root.adhoc", "root.adhoc") is None
    said = routing_notice(QueueTree(config(queue("adhoc"))), "job 7 is", "gpu", "root.gpu")
    assert said == "job 7 is in root.gpu, which is not in the queue file"


def test_a_restriction_is_not_lifted_by_moving_the_job_to_a_queue_that_its_owner_administers():
    sim = cluster(queues=[queue("shared", admin_acl=Acl(users=("lee",))), queue("lab", admin_acl=Acl(users=("ann",)))])
    run, lee = sim.submit("a", "shared"), Principal("lee")
    run.progress.imposed = imposed_after(run, lee, sim.config, {"held": True})
    sim.cluster.jobs.move(run.id, "lab", ANN, 0)
    with pytest.raises(Forbidden, match="lee held it"):
        imposed_after(run, ANN, sim.config, {"held": False})
    assert imposed_after(run, lee, sim.config, {"held": False}) == {}


def test_a_move_cannot_get_round_the_placement_rules_but_an_administrators_can():
    rules = (PlacementRule("user", create=False), PlacementRule("reject"))
    sim = Sim(config(queue("ann"), queue("prod"), rules=rules), Rules())
    run = sim.submit("a")
    with pytest.raises(Refused, match="placement rules"):
        sim.move("a", "prod")
    sim.cluster.jobs.move(run.id, "prod", Principal("boss", is_admin=True), 0)
    assert run.progress.queue == "root.prod"


def test_a_waiting_job_that_named_no_time_limit_takes_its_new_queues():
    sim = cluster(nodes=0, queues=[queue("long", default_run_time_s=7200), queue("short", max_run_time_s=600)])
    run = sim.submit("a", "long")
    sim.move("a", "short")
    assert run.progress.time_limit_s == 600


def test_a_user_has_only_so_many_jobs():
    sim = cluster(max_jobs_per_user=1)
    sim.submit("a")
    sim.submit("b", user="bob")
    with pytest.raises(Refused, match="max_jobs_per_user"):
        sim.submit("c")


def test_what_would_stall_the_manager_or_overfill_a_launch_is_refused():
    with pytest.raises(InputError, match="lie within each other"):
        TaskArray.parse("0-999998:2,1-999999:2")
    with pytest.raises(InputError, match="command and environment"):
        cluster().cluster.jobs.submit("a", JobSpec(["echo", "{}" * 1000], grid={"": ["x" * 20_000]}), ANN, 0)


def test_a_node_that_cannot_be_counted_is_not_stored():
    sim = cluster(nodes=0)
    with pytest.raises(Refused, match="impossible"):
        sim.join(NodeSpec("bad", {"memory_mib": 1, "vcores": math.inf}))
    assert sim.cluster.step(0).nodes == {}


def test_a_service_cannot_act_for_the_managers_owner():
    gate = Authorizer(config(), False, {"airflow": ("*",)}, frozenset(["treadle"]))
    assert [gate.may_act_for(Principal("airflow"), Principal(user)) for user in ("ann", "treadle", "root")] == [
        True,
        False,
        False,
    ]


def test_a_master_that_keeps_killing_its_supervisor_runs_out_of_attempts():
    sim, run = with_application(max_attempts=2)
    for _ in range(2):
        sim.cluster.nodes.container_ended("n0", run.master.container, Outcome(Cause.LOST, node_lived=True), 0)
        sim.cluster.step(0)
    assert run.progress.state == "failed"


def test_a_jump_of_the_clock_is_not_a_masters_silence():
    sim, run = with_application()
    assert sim.cluster.step(5000).stops == []
    stops = [stop for now in range(5010, 5700, 10) for stop in sim.cluster.step(now).stops]
    assert [stop.container for stop in stops] == [run.master.container]


def test_a_masters_verdict_stands_when_the_lifetime_ends_just_after_it():
    sim, run = with_application()
    sim.cluster.jobs.change(run.id, ANN, 0, ends_at=5)
    sim.cluster.masters.sign_off(run.id, "succeeded", "", 4)
    sim.advance(10)
    assert (sim.job(run.id).state, sim.job(run.id).finished_s) == ("succeeded", 5)


def test_an_order_to_stop_outlasts_a_restart():
    sim, run = with_application()
    applications = sim.cluster.masters
    applications.register(run.id, "host", -1, "", 0)
    applications.request(run.id, RequestKey(), Requirements(run.submission.size), 1, 0)
    sim.cluster.step(0)
    [attempt] = run.running.values()
    applications.mark_launched(attempt.container)
    applications.stop(attempt.container, "released")

    sim.restart()
    sim.cluster.step(0)
    sim.join(node("n0"))

    assert [(stop.container, stop.message) for stop in sim.cluster.step(0).stops] == [
        (attempt.container, "released by its master")
    ]


def test_a_job_that_filled_a_gap_cannot_keep_the_reserved_room():
    sim = cluster(1, 4)
    sim.submit("early", slots=2, time_limit_s=100)
    sim.advance()
    sim.submit("large", "a", slots=4, user="bob")
    sim.advance()
    sim.submit("filler", slots=2, time_limit_s=10)
    sim.advance()
    assert sim.run("filler").running
    sim.cluster.jobs.change("filler", ANN, sim.now, time_limit_s=100)
    with pytest.raises(Refused, match="job large has reserved"):
        sim.cluster.jobs.change("filler", ANN, sim.now, time_limit_s=101)


def test_a_users_jobs_hold_a_bounded_amount_of_input():
    sim, heavy = cluster(1, 4), bytes(8 << 20)
    for number in range(128):
        sim.submit(f"j{number}", input=bytes([number + 1]) * len(heavy))
    with pytest.raises(Refused, match="1024 MiB of input"):
        sim.submit("more", input=heavy)
    sim.submit("other", input=heavy, user="bob")
    sim.cancel("j0")
    sim.cluster.jobs.forget("j0")
    sim.submit("more", input=heavy)


def test_a_huge_environment_counts_against_its_user_and_a_usual_one_does_not(monkeypatch):
    monkeypatch.setattr("treadle.cluster.intake.MAX_CARRIED_BYTES", 1 << 20)
    sim = cluster()
    for number in range(200):
        sim.submit(f"usual{number}", env={f"NAME{n}": "x" * 100 for n in range(100)})
    sim.submit("huge", env={"NAME": "x" * 600_000})
    with pytest.raises(Refused, match="environments"):
        sim.submit("another", env={"NAME": "y" * 600_000})
    sim.submit("alike", env={"NAME": "x" * 600_000, "SEED": "1"})
