"""The verdict with which `treadle check` begins."""

import json
import re

import pytest

from tests.support.needs import public_data
from tests.support.queue_files import capacity_xml
from tests.support.yarn_peers import write_site
from treadle.config.hadoop import yarn_keys
from treadle.config.hadoop.client_site import client_sites
from treadle.config.hadoop.verdict import findings
from treadle.config.hadoop.yarn_keys import NM, RM
from treadle.config.settings.file import read_config


def impacts(path):
    """Of each key that the verdict names."""
    settings, site = read_config(path)
    return {key: finding.impact for finding in findings(site, settings) for key in finding.keys}


def test_check_begins_with_all_that_stops_the_move(site):
    properties = {f"{NM}resource.cpu-vcores": "many", f"{NM}resource.memory-mb": "much", "yarn.acl.enable": "false"}
    write_site(path := site.folder / "yarn-site.xml", properties)

    order = r"(?s)Verdict: this site cannot move yet.*stops the move.*memory-mb.*cpu-vcores.*differently.*acl\.enable"
    assert re.match(order, site("check", path, code=2).stdout)
    assert len(json.loads(site("check", path, "--json", code=2).stdout)["verdict"]["stops"]) == 2


def test_the_verdict_comes_before_the_rest_and_a_copied_key_is_not_called_honoured(site):
    write_site(site.folder / "core-site.xml", {"fs.defaultFS": "abfs://box/", "io.file.buffer.size": 4096})
    write_site(
        path := site.folder / "yarn-site.xml", {f"{NM}resource.cpu-vcores": 2, f"{NM}vmem-check-enabled": "true"}
    )

    order = r"(?s)Verdict: this site can move, but some.*defaultFS.*differently.*vmem.*HONOURED.*COPIED.*IGNORED"
    assert re.match(order, site("check", path).stdout)
    found = site.json("check", path)
    assert list(found["honoured"]) == [f"{NM}resource.cpu-vcores"]
    assert found["copied"] == ["fs.defaultFS", "io.file.buffer.size"]


def test_only_an_unhonoured_key_that_turns_something_on_is_a_difference(tmp_path, monkeypatch):
    keys = {"yarn.new.enabled": "true", "yarn.old.enabled": "false", "yarn.timeline-service.enabled": "false"}
    write_site(path := tmp_path / "yarn-site.xml", keys | {f"{NM}delete.thread-count": 4})
    assert impacts(path) == {"yarn.new.enabled": "differs"}

    monkeypatch.setitem(yarn_keys.SETTING_OF_KEY, "yarn.new.enabled", ("manager.preemption", str))
    assert impacts(path) == {}


def test_a_sites_spark_shuffle_is_served_once_spark_is_found_and_open_only_if_it_says_so(tmp_path, monkeypatch):
    services = f"{NM}aux-services"
    keys = {services: "mapreduce_shuffle,spark2_shuffle", "spark.shuffle.service.port": 7447, "spark.shuffle.io.a": 1}
    write_site(path := tmp_path / "yarn-site.xml", keys)
    monkeypatch.delenv("SPARK_HOME", raising=False)
    assert (read_config(path)[0].agent.yarn.spark_shuffle.spark_home, impacts(path)) == (None, {services: "fails_jobs"})

    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    service = read_config(path)[0].agent.yarn.spark_shuffle
    assert (service.spark_home, service.port, service.conf) == (tmp_path, 7447, {"spark.shuffle.io.a": "1"})
    assert client_sites(path) == {"yarn-site.xml": {"spark.shuffle.service.port": "7447"}}
    assert impacts(path) == {services: "fails_jobs"}

    write_site(path, {"spark.authenticate": "false"})
    assert (read_config(path)[0].manager.yarn.spark_shuffle_needs_secret, impacts(path)) == (False, {})


def test_real_sites_are_told_of_docker_and_of_their_logs():
    found = impacts(public_data("yarn-site", "ambari-hdp3.xml"))
    assert found[f"{NM}runtime.linux.allowed-runtimes"] == "differs"
    assert found["yarn.log-aggregation-enable"] == "differs"


def test_check_refuses_client_files_that_the_manager_would(site):
    write_site(site.folder / "etc/core-site.xml", {"hadoop.rpc.protection": "privacy"})
    config = site.write("config.toml", "manager.yarn.client_conf = 'etc'")
    assert "clients could not connect" in site("check", config, code=2).stderr


@pytest.mark.parametrize(
    ("file", "key", "value", "impact"),
    [
        ("core-site.xml", "hadoop.security.group.mapping", "org.apache.hadoop.security.LdapGroupsMapping", "differs"),
        ("core-site.xml", "hadoop.security.group.mapping", "org.apache.ShellBasedUnixGroupsMapping", None),
        ("core-site.xml", "hadoop.user.group.static.mapping.overrides", "dr.who=;ann=etl", "differs"),
        ("core-site.xml", "hadoop.user.group.static.mapping.overrides", "dr.who=;", None),
        ("yarn-site.xml", "yarn.http.policy", "HTTPS_ONLY", "stops"),
        ("yarn-site.xml", "spark.ssl.rpc.enabled", "true", "fails_jobs"),
    ],
)
def test_a_site_is_told_where_its_groups_and_certificates_do_not_apply(tmp_path, file, key, value, impact):
    write_site(tmp_path / "yarn-site.xml", {})
    write_site(tmp_path / file, {key: value})
    assert impacts(tmp_path / "yarn-site.xml").get(key) == impact


def test_queues_that_are_missing_or_may_be_stale_stop_the_move(site):
    scheduler, store = {f"{RM}scheduler.class": "a.CapacityScheduler"}, "yarn.scheduler.configuration.store.class"
    write_site(path := site.folder / "yarn-site.xml", scheduler)
    assert re.match(r"(?s)Verdict: this site cannot move yet.*is missing. Copy", site("check", path, code=2).stdout)

    site.write("capacity-scheduler.xml", capacity_xml("root.queues=a", "root.a.capacity=100"))
    for kind, expected in (("zk", {store: "stops"}), ("file", {})):
        write_site(path, scheduler | {store: kind})
        assert impacts(path) == expected

    write_site(path, scheduler | {store: "leveldb"})
    assert impacts(site.write("own.toml", "yarn_site = 'yarn-site.xml'\nmanager.queues = 'queues.toml'")) == {}


def test_limits_that_bind_in_another_way_are_differences(site):
    lines = "root.acl_submit_applications=ann", "root.a.maximum-application-lifetime=8"
    site.write("capacity-scheduler.xml", capacity_xml("root.queues=a", "root.a.capacity=100", *lines))
    keys = {"yarn.scheduler.maximum-allocation-mb": 2048, f"{RM}scheduler.monitor.enabled": "true"}
    write_site(path := site.folder / "yarn-site.xml", keys)

    found = site.json("check", path)

    said = " ".join(finding["text"] for finding in found["verdict"]["differs"])
    for part in ("each task", "only YARN's containers", "start to refuse", f"mean '{RM}scheduler.monitor.enable'"):
        assert part in said
    assert "not in use" not in str(found["ignored"])
