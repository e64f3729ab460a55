"""YARN's RPC against a live cluster, with shell commands for containers."""

import json
import socket
import time

import pytest

from tests.support.live import eventually, is_alive, lines
from tests.support.yarn_rpc import (
    CLIENT,
    MASTER,
    Master,
    Rpc,
    Thrown,
    as_token,
    ask,
    report,
    rpc_address,
    submit,
    token_in,
)
from tests.support.yarn_web import web as web
from tests.support.yarn_web import yarn_site as yarn_site
from treadle.hadoop.messages import name_of, pb
from treadle.hadoop.tokens import TokenFile

pytestmark = pytest.mark.slow


def start(site, settings="", *options):
    daemon = site.up("--yarn", "--config", site.write("config.toml", settings), *options)
    return daemon, Rpc.as_user(site.state / "hadoop-conf")


def state(client, application_id):
    found = report(client, application_id)
    return name_of(found, "yarn_application_state"), name_of(found, "final_application_status")


def granted(master, count, *asks):
    master.allocate(*asks)
    eventually(lambda: master.allocate() and len(master.granted) >= count)
    return master.granted


def exit_of(master, container):
    eventually(lambda: master.allocate() and container.id.id in master.ended)
    return master.ended[container.id.id]


def test_a_master_asks_launches_releases_stops_and_signs_off(site):
    _, client = start(site)
    master = Master.unmanaged(client, application_name="by hand")
    fails, stopped, released = granted(master, 3, ask(3), ask(3, place="/default-rack"), ask(3, place="localhost"))

    for _ in range(2):
        assert master.start(fails, f"echo once >>{site.folder}/ran; echo oops >&2; exit 3").succeeded_requests == [
            fails.id
        ]
    master.start(stopped, "sleep 600")
    master.node(stopped)("stopContainers", container_id=[stopped.id])
    master.allocate(release=[released.id])

    assert [exit_of(master, container).exit_status for container in (fails, stopped, released)] == [3, -105, -100]
    assert "oops" in master.ended[fails.id.id].diagnostics
    assert (lines(site.folder / "ran"), len(master.granted)) == (["once"], 3)
    assert "InvalidContainer" in master.start(released, "true").failed_requests[0].exception.class_name
    assert master.node(fails)("getContainerStatuses", container_id=[fails.id]).status[0].exit_status == 3
    master.call("finishApplicationMaster", final_application_status="APP_FAILED", diagnostics="no luck")
    assert state(client, master.application_id) == ("FINISHED", "APP_FAILED")
    job = site.json("status", master.application_id.id)
    assert (job["name"], job["state"], job["message"]) == ("by hand", "failed", "no luck")


def test_response_ids_tell_a_retry_from_a_mistake_and_bad_asks_are_refused(site):
    master = Master.unmanaged(start(site)[1])
    first = master.allocate(ask(1))

    assert master.call("allocate", ask=[ask(1)], response_id=0) == first
    with pytest.raises(Thrown, match="InvalidApplicationMasterRequest"):
        master.call("allocate", response_id=7)
    with pytest.raises(Thrown, match="already registered"):
        master.call("registerApplicationMaster")
    with pytest.raises(Thrown, match=r"InvalidResourceRequest.*8 GiB.*4 GiB"):
        master.allocate(ask(1, memory=8192))
    with pytest.raises(Thrown, match="RpcNoSuchMethod"):
        master.call("signalToContainer", "Allocate")


def test_an_application_is_under_its_queues_limits_and_says_why_it_waits(site):
    queues = site.write("queues.toml", "[queues.small]\nmax = { vcores = 2 }\n[queues.off]\nmax_running_jobs = 0\n")
    _, client = start(site, "", "--queues", queues)
    master, waiting = Master.unmanaged(client, queue="small"), submit(client, "true", queue="off")

    granted(master, 2, ask(3))
    assert site.json("why", master.application_id.id)["reason"] == "queue_max"
    assert (len(master.granted), master.allocate().limit.virtual_cores) == (2, 0)
    assert "`max_running_jobs`" in report(client, waiting).diagnostics
    with pytest.raises(Thrown, match=r"YarnException.*parent queue"):
        submit(client, "true", queue="root")


def test_locality_and_blacklists_choose_among_nodes(site):
    site.manager("--yarn")
    for name in ("a", "b"):
        site.agent(name, "--rack", f"/{name}")
    master = Master.unmanaged(Rpc.as_user(site.state / "hadoop-conf"))

    granted(master, 4, ask(6, relax_locality=False), ask(6, place="/b", relax_locality=False), ask(6, place="b"))
    assert site.json("status", 1)["nodes"] == {"b": 4}
    master.allocate(ask(0), ask(1, priority=2), blacklist_request={"blacklist_additions": ["a"]})
    assert site.json("status", 1)["nodes"] == {"b": 4}
    master.allocate(blacklist_request={"blacklist_removals": ["a"]})
    assert granted(master, 5)[4].priority.priority == 2


def test_a_master_that_fails_gets_a_second_attempt_and_its_token_then_ends(site):
    _, client = start(site)
    mine = token_in(site.state / "hadoop-conf/private/token", "RM_DELEGATION_TOKEN")
    command = f"cp $HADOOP_TOKEN_FILE_LOCATION {site.folder}/$CONTAINER_ID; echo 'no such class' >&2; exit 9"
    launch = {"command": [command], "tokens": TokenFile({b"mine": mine}, {b"shuffle": b"key"}).encode()}
    application_id = submit(client, "", am_container_spec=launch, unmanaged_am=False)

    eventually(lambda: state(client, application_id) == ("FAILED", "APP_FAILED"))
    assert "no such class" in report(client, application_id).diagnostics
    first, _ = sorted(site.folder.glob("container_*"))
    given = TokenFile.decode(first.read_bytes())
    assert ([token.kind for token in given.tokens.values()], given.secrets) == (
        [b"YARN_AM_RM_TOKEN"],
        {b"shuffle": b"key"},
    )
    assert mine.password not in b"".join(path.read_bytes() for path in site.state.glob("treadle.db*"))
    with pytest.raises(Thrown, match="ApplicationAttemptNotFound"):
        Master(client.socket.getpeername(), token_in(first, "YARN_AM_RM_TOKEN")).register()


@pytest.mark.parametrize(("window_ms", "attempts"), [(0, 2), (1, 3), (3_600_000, 2)])
def test_a_masters_failure_counts_only_within_its_window(web, tmp_path, window_ms, attempts):
    fails_twice = f"echo >>{tmp_path}/runs; [ $(wc -l <{tmp_path}/runs) -gt 2 ] || exit 1; sleep 600"
    application = web.submit(fails_twice, **{"max-app-attempts": 2, "attempt-failures-validity-interval": window_ms})

    eventually(
        lambda: len(lines(tmp_path / "runs")) == 3 or web.get(f"apps/{application}/state").json()["state"] == "FAILED"
    )

    assert len(lines(tmp_path / "runs")) == attempts


def test_a_container_that_asks_for_docker_with_no_image_is_refused_and_not_run_on_the_host(web):
    launch = {"command": ["true"], "environment": [{"key": "YARN_CONTAINER_RUNTIME_TYPE", "value": "docker"}]}
    with pytest.raises(Thrown, match="YARN_CONTAINER_RUNTIME_DOCKER_IMAGE: '' names no image"):
        submit(Rpc.as_user(web.site.state / "hadoop-conf"), "", am_container_spec=launch)


def test_a_restart_remembers_that_a_master_was_failed_and_why(site):
    manager, agent = site.manager("--yarn"), site.agent("n1")
    client = Rpc.as_user(site.state / "hadoop-conf")
    application_id = submit(client, f"touch {site.folder}/began; sleep 600", maxAppAttempts=1)
    eventually((site.folder / "began").exists)
    agent.kill()  # So the master's end is heard only after the restart.
    client("failApplicationAttempt", application_attempt_id={"application_id": application_id, "attemptId": 1})

    manager.kill()
    manager.start()
    agent.start()

    job = site.ended(str(application_id.id))
    assert (job.state.value, job.message.startswith("master 1: it was failed by")) == ("failed", True)


def test_cancelling_stops_a_master_that_has_signed_off_and_its_verdict_stands(web):
    application, master = web.with_master()
    master.register()
    master.call("finishApplicationMaster", final_application_status="APP_SUCCEEDED")

    job = web.site.ended(web.site.api.cancel(str(int(application.rpartition("_")[2]))).id)

    assert job.state.value == "succeeded"
    assert next(web.site.api.attempts(job.id)).outcome.message.startswith("cancelled by")


def test_a_silent_master_an_unused_grant_and_a_lifetime_run_out(site):
    _, client = start(site, '[manager.yarn]\nmaster_timeout = "4s"\ngrant_timeout = "1s"\nmax_master_attempts = 1')
    silent = submit(client, "sleep 600")
    short_lived = submit(client, "sleep 600", application_timeouts=[{"timeout": 1}])
    master = Master.unmanaged(client)

    assert "not launched" in exit_of(master, granted(master, 1, ask(1))[0]).diagnostics
    eventually(lambda: state(client, silent)[0] == "FAILED" and state(client, short_lived)[0] == "KILLED")
    assert "silent for 4s" in report(client, silent).diagnostics


def test_containers_outlive_a_restart_and_their_master_hears_what_it_missed(site):
    daemon, client = start(site)
    master = Master.unmanaged(client)
    stays, ends, unused = granted(master, 3, ask(3))
    master.start(stays, f"echo \\$\\$ >{site.folder}/stays; exec sleep 600")
    master.start(ends, f"touch {site.folder}/began; while [ ! -e {site.folder}/go ]; do sleep 0.05; done; exit 4")
    eventually(lambda: lines(site.folder / "stays") and (site.folder / "began").exists())

    daemon.kill()
    site.write("go", "")
    daemon.start()
    master.connect()
    with pytest.raises(Thrown, match="ApplicationMasterNotRegistered"):
        master.allocate()
    master.register()

    assert exit_of(master, ends).exit_status == 4
    assert is_alive(lines(site.folder / "stays")[0])
    assert master.start(unused, "exit 5").succeeded_requests
    assert exit_of(master, unused).exit_status == 5


def test_a_victim_is_announced_and_then_reported_as_preempted(site):
    queues = site.write("queues.toml", '[queues.low]\nweight = 0\n[queues.high]\nmin = "100%"\nmin_share_timeout = 0\n')
    _, client = start(site, '[manager]\npreemption = true\npreemption_grace = "3s"', "--queues", queues)
    master = Master.unmanaged(client, queue="low")
    [victim] = granted(master, 1, ask(1, memory=4096))
    master.start(victim, f"trap '' TERM; touch {site.folder}/began; sleep 600")
    eventually((site.folder / "began").exists)

    site.submit("true", "--queue", "high")

    assert eventually(lambda: list(master.allocate().preempt.strictContract.container))[0].id == victim.id
    assert exit_of(master, victim).exit_status == -102


def test_strangers_forgers_and_other_applications_are_refused(site):
    _, client = start(site)
    address = rpc_address(site.state / "hadoop-conf")
    mine = token_in(site.state / "hadoop-conf/private/token", "RM_DELEGATION_TOKEN")
    one, other = Master.unmanaged(client), Master.unmanaged(client)
    [its], [not_its] = granted(one, 1, ask(1)), granted(other, 1, ask(1))

    with pytest.raises(Thrown, match=r"AccessControl.*hadoop-conf"):
        submit(Rpc(address, CLIENT, user="root"), "true")
    with pytest.raises(Thrown, match="AccessControl"):
        Rpc(address, MASTER)("allocate")
    renamed = pb.AMRMTokenIdentifier(appAttemptId={"application_id": other.application_id, "attemptId": 1}, keyId=1)
    for forged in (
        mine._replace(password=b"guess"),
        one.token._replace(identifier=renamed.SerializeToString()),
        as_token(its.container_token),
    ):
        with pytest.raises(Thrown, match="InvalidToken"):
            Rpc(address, MASTER, forged)
    with pytest.raises(Thrown, match="AccessControl"):
        submit(Rpc(address, CLIENT, one.token), "true")
    with pytest.raises(Thrown, match="AccessControl"):
        Rpc(address, MASTER, mine)("allocate")
    with pytest.raises(Thrown, match="InvalidContainerRelease"):
        one.allocate(release=[not_its.id])
    with pytest.raises(Thrown, match=r"AccessControl.*another application's"):
        one.start(not_its, "true", through=one.node(its))
    with pytest.raises(Thrown, match=r"AccessControl.*another application's"):
        one.node(its)("stopContainers", container_id=[not_its.id])
    assert list(site.json("jobs", "--all")["jobs"]) == ["1", "2"]


@pytest.mark.parametrize(
    "sent", [b"GET / HTTP/1.1\r\n\r\n", b"hrpc\x09\0\0\x7f\xff\xff\xff", b"hrpc\x09\0\0\0\0\0\2\xff\xff"]
)
def test_a_malformed_frame_closes_that_connection_alone(site, sent):
    _, client = start(site)
    with socket.create_connection(client.socket.getpeername(), timeout=10) as stranger:
        stranger.sendall(sent)
        assert stranger.recv(100) == b""
    assert client("getClusterMetrics").cluster_metrics.num_active_nms == 1


def test_people_sign_in_once_keep_to_their_own_and_can_be_revoked(site):
    site.manager(
        "--yarn",
        "--config",
        site.write("config.toml", '[manager]\nadmins = ["boss"]\nact_for = { airflow = ["ann", "boss"] }'),
    )
    site("hadoop-conf", "bob", "--user", "bob")
    site.env["TREADLE_TOKEN"] = site.json("token", "create", "--user", "airflow")["token"]
    as_airflow = ("--cluster", json.loads((site.state / "endpoints.json").read_text())["http"])
    site("hadoop-conf", "ann", "--user", "ann", *as_airflow)
    for out_of_reach in ("bob", "boss", "root"):
        site("hadoop-conf", "no", "--user", out_of_reach, *as_airflow, code=2)
    ann, bob = Rpc.as_user(site.folder / "ann"), Rpc.as_user(site.folder / "bob")

    application_id = submit(ann)
    assert (report(ann, application_id).user, report(bob, application_id).HasField("am_rm_token")) == ("ann", False)
    with pytest.raises(Thrown, match=r"^YarnException.*AccessControl"):
        bob("forceKillApplication", "KillApplication", application_id=application_id)
    with pytest.raises(Thrown, match="not issued to bob"):
        bob(
            "submitApplication",
            application_submission_context={"application_id": ann("getNewApplication").application_id},
        )
    [anns] = [token for token in site.json("token", "list")["tokens"] if token["user"] == "ann"]
    assert anns["expires_at_s"] <= time.time() + 86400
    site("token", "revoke", anns["id"])
    with pytest.raises(Thrown, match="revoked"):
        report(ann, application_id)


def test_a_trusted_network_is_believed_but_not_about_root_or_an_administrator(site):
    site.manager(
        "--yarn",
        "--config",
        site.write("config.toml", '[manager]\nadmins = ["boss"]\nyarn.trusted_networks = ["127.0.0.0/8"]'),
    )
    address = rpc_address(site.state / "hadoop-conf")

    ann = Rpc(address, CLIENT, user="ann")
    assert report(ann, submit(ann)).user == "ann"
    for user in ("root", "boss"):
        with pytest.raises(Thrown, match="never believed"):
            submit(Rpc(address, CLIENT, user=user))


def test_a_queue_has_all_of_its_statistics(site):
    queues = site.write("queues.toml", "[queues.etl]\nmax = { vcores = 3, memory = '3G' }\nmax_running_jobs = 1\n")
    _, client = start(site, "", "--queues", queues)
    for command in ("true", "false", "false"):
        site.ended(site.start(command, queue="etl"))
    granted(Master.unmanaged(client, queue="etl"), 2, ask(3, memory=1280))
    site.ended(site.api.cancel(site.start("true", queue="etl")).id)

    found = client("getQueueInfo", queueName="etl").queueInfo.queueStatistics

    assert {field.name: value for field, value in found.ListFields()} == {
        **{"numAppsSubmitted": 5, "numAppsRunning": 1, "numAppsPending": 0, "numActiveUsers": 1},
        **{"numAppsCompleted": 1, "numAppsKilled": 1, "numAppsFailed": 2},
        **{"availableMemoryMB": 512, "allocatedMemoryMB": 2560, "pendingMemoryMB": 1280, "reservedMemoryMB": 0},
        **{"availableVCores": 1, "allocatedVCores": 2, "pendingVCores": 1, "reservedVCores": 0},
        **{"allocatedContainers": 2, "pendingContainers": 1, "reservedContainers": 0},
    }


def test_others_find_an_application_by_near_and_by_any_of_its_tags_after_a_restart_too(site):
    manager = site.manager("--yarn")
    for name in ("a", "b", "c"):
        site.agent(name, "--label", f"partition={name}")
    client, odd_tags = Rpc.as_user(site.state / "hadoop-conf"), ["team:web", "env=prod", "org/unit"]
    tagged = Master.unmanaged(client, applicationTags=odd_tags)

    def request(number, **fields):
        sizing = {"numAllocations": 1, "resources": {"memory": 64, "virtual_cores": 1}}
        return {"allocationRequestId": number, "resourceSizing": sizing, **fields}

    elsewhere = {"blacklist_additions": ["a", "c"]}
    tagged.allocate(scheduling_requests=[request(0, allocationTags=["db"])], blacklist_request=elsewhere)
    assert list(granted(tagged, 1)[0].allocation_tags) == ["db"]
    only_a_master = submit(client, "sleep 600", node_label_expression="c").id
    manager.kill()
    manager.start()

    def near(job):
        return site("run", "--near", job, "--vcores", 0.1, "sh", "-c", "echo $TREADLE_NODE").stdout.strip()

    assert (near(tagged.application_id.id), near(only_a_master)) == ("b", "c")
    follower = Master.unmanaged(Rpc.as_user(site.state / "hadoop-conf"))
    for number, tag in enumerate(odd_tags):
        target = {"targetType": "ALLOCATION_TAG", "targetKey": f"app-tag/{tag}", "targetValues": ["db"]}
        beside = {"simpleConstraint": {"scope": "node", "targetExpressions": [target], "minCardinality": 1}}
        follower.allocate(scheduling_requests=[request(number, placementConstraint=beside)])
    granted(follower, 3)
    assert site.json("status", follower.application_id.id)["nodes"] == {"b": 3}


def test_an_application_is_under_its_queues_terms(site):
    queues = '[queues.ml]\nmax_priority = 2\nlabels = { partition = "gpu" }\n[queues.plain]\nallowed_labels = []\n'
    site.manager("--yarn", "--queues", site.write("queues.toml", queues))
    site.agent("n", "--label", "partition=gpu", "--dedicated", "partition")
    site("hadoop-conf", "ann", "--user", "ann")
    ann = Rpc.as_user(site.folder / "ann")
    master = Master.unmanaged(ann, queue="ml", priority={"priority": 9})

    def update(priority):
        asked = {"applicationId": master.application_id, "applicationPriority": {"priority": priority}}
        return ann("updateApplicationPriority", **asked).applicationPriority.priority

    assert (report(ann, master.application_id).priority.priority, update(1), update(7)) == (2, 1, 2)
    with pytest.raises(Thrown, match=r"InvalidResourceRequest.*runs on partition=gpu"):
        master.allocate(ask(1, node_label_expression="cpu"))
    with pytest.raises(Thrown, match="allowed_labels"):
        submit(ann, "true", queue="plain", node_label_expression="gpu")
    assert len(granted(master, 2, ask(1), ask(1, priority=2, node_label_expression="gpu"))) == 2
    ann("moveApplicationAcrossQueues", application_id=master.application_id, target_queue="plain")
    assert report(ann, master.application_id).priority.priority == 0
    with pytest.raises(Thrown, match=r"InvalidResourceRequest.*allowed_labels"):
        master.allocate(ask(1, node_label_expression="gpu"))
