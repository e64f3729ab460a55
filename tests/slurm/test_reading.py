"""The commands that read and change jobs, beyond what the cases ask of them."""

import json
import os
import subprocess
import time
from types import SimpleNamespace

import pytest

from tests.slurm.conftest import with_slurm
from tests.support.clusters import ADMIN, cluster, fill, node, queue
from tests.support.live import eventually, until_exists
from treadle.model.job_spec import JobSpec
from treadle.protocol.api import LeafList, NodeList, TokenRequest
from treadle.slurm.amounts import memory_text
from treadle.slurm.cluster import open_api
from treadle.slurm.main import run
from treadle.slurm.nodes import nodes_of
from treadle.slurm.partitions import Partitions
from treadle.slurm.times import cpu_duration, full_duration, past_moment, short_duration


@pytest.fixture
def slurm(lab, monkeypatch, capsys):
    """Runs a command in this process, which is quicker. Gives its lines, or its errors if it is to fail."""
    monkeypatch.setenv("TREADLE_CLUSTER", lab.env["TREADLE_CLUSTER"])

    def call(line, *more, code=0):
        command, *words = line.split()
        returned, said = run(command, [*words, *more]), capsys.readouterr()
        assert returned == code, said
        return said.err if code else said.out.splitlines()

    return call


def test_times_and_sizes_read_as_slurms():
    lengths = (0, 300, 7200, 93784)
    assert [short_duration(each) for each in lengths] == ["0:00", "5:00", "2:00:00", "1-02:03:04"]
    assert (full_duration(300), cpu_duration(65.25), cpu_duration(3600)) == ("00:05:00", "01:05.250", "01:00:00")
    assert [memory_text(1024), memory_text(1500), memory_text(1536, "G")] == ["1G", "1500M", "1.50G"]
    assert past_moment("01/01") <= past_moment("00:00") <= time.time() > past_moment("now-1hour")


def test_a_partition_has_the_nodes_that_its_labels_lead_to():
    cards = node("g1", gpus=["NVIDIA A100"] * 2, labels={"kind": "gpu"}, dedicated=("kind",))
    sim = cluster([node("n10"), node("n2"), cards], queues=[queue("gpu", labels={"kind": "gpu"})])
    fill(sim, "a", "gpu", gpus=1)
    view = sim.cluster.view
    api = SimpleNamespace(
        nodes=lambda: NodeList({name: view.node_report(name) for name in view.nodes}),
        leaves=lambda query: LeafList(*view.leaves(ADMIN, query.queue)),
    )
    nodes = nodes_of(api, Partitions(api))
    assert [(each.name, "root.gpu" in each.queues) for each in nodes] == [("g1", True), ("n2", False), ("n10", False)]
    assert (nodes[0].queues, nodes[0].state) == (["root.gpu"], "mixed")
    assert (nodes[0].gres(), nodes[0].gres(used=True)) == ("gpu:nvidia_a100:2", "gpu:nvidia_a100:1")


def test_how_tasks_ended(lab, slurm):
    jobs = [
        lab.start("exit $TREADLE_TASK_INDEX", array="0,3"),
        lab.start("kill -9 $$"),
        lab.start("sleep 600", time_limit_s=0.1),
        lab.start("true", hold=True, start_within_s=0.1),
    ]
    for job in jobs:
        lab.ended(job)
    ids = ",".join(jobs)
    ends = ["COMPLETED|0:0", "FAILED|3:0", "FAILED|0:9", "TIMEOUT|0:0", "DEADLINE|0:0"]
    assert slurm(f"sacct -nXP -o state,exit -j {ids}") == ends
    assert slurm(f"sacct -nP -o jobid -j {jobs[0]}_3.batch") == [f"{jobs[0]}_3.batch"]
    assert slurm(f"sacct -nXP -o state -s to,cd -j {ids}") == ["COMPLETED", "TIMEOUT"]
    assert slurm(f"sacct -nXP -o state -s R -j {ids} -S now-1day -E now") == [each.split("|")[0] for each in ends[:4]]
    assert slurm(f"sacct -nX -j {ids} -E 2020-01-01") == [] == slurm(f"squeue -h -j {ids}")
    assert slurm(f"squeue -h -t F -o %r -j {ids}") == ["NonZeroExitCode"] * 2
    shown = lab.json("tasks", f"{jobs[0]}/3", jobs[1], "--state", "failed")["jobs"]
    assert [task["exit_code"] for job in shown.values() for task in job["tasks"]] == [3, 137]
    assert list(lab.json("tasks", jobs[1], "--user", "*")["jobs"]) == [jobs[1]]


def test_scancel_takes_only_what_is_named(lab, slurm):
    job = lab.start(until_exists("go"), array="0-999999%1", name="sweep")
    other = lab.start("true", hold=True, name="sweep,2")
    eventually(lambda: slurm(f"squeue -h -t R -j {job}"))
    slurm(f"scancel {job}_[2-5] {job}_7")
    assert slurm("squeue -h -n sweep -o %i") == [f"{job}_[1,6,8-999999%1]", f"{job}_0"]
    assert slurm(f"squeue -hr -o %K -j {job}_[5-8]") == ["6", "8"]
    slurm("scancel -t PD -n sweep")
    for refused in (["--name", ""], ["-u", ""], [""], []):
        slurm("scancel", *refused, code=1)
    assert "pending" in slurm(f"scancel -s USR1 {other}", code=1)
    assert slurm("squeue -h -o %i") == [other, f"{job}_0"]


def test_scontrol_changes_what_it_can(lab, slurm):
    job = lab.start("true", hold=True, array="1-4", time_limit_s=600)
    slurm(f"scontrol update JobId={job} TimeLimit=+5 Nice=3 ArrayTaskThrottle=2")
    assert slurm(f"squeue -h -j {job} -O TimeLimit:|,Nice:|,ArrayTaskID:") == ["15:00|3|1-4%2"]
    assert "NumCPUs" in slurm(f"scontrol update job {job} NumCPUs=2", code=1)
    assert "whole array" in slurm(f"scontrol release {job}_2", code=1)
    slurm("scontrol update NodeName=n2 State=DRAIN Reason=fan")
    try:
        assert slurm("sinfo -h -R -o %N:%T:%E:%C") == ["n2:drained:fan:0/0/4/4"]
        assert "   State=IDLE+DRAIN ThreadsPerCore=1 TmpDisk=0 Weight=1" in slurm("scontrol show node n2")
    finally:
        slurm("scontrol update nodename=n2 state=resume")
    assert "Default=YES" in slurm("scontrol -o show part main")[0]
    assert "MinJobAge               = 300 sec" in slurm("scontrol show config")


def test_scontrol_says_when_a_priority_is_cut(lab, monkeypatch, capsys):
    monkeypatch.setenv("TREADLE_TOKEN", lab.api.create_token(TokenRequest("daemon")).token)
    monkeypatch.setenv("TREADLE_CLUSTER", json.loads((lab.state / "endpoints.json").read_text())["http"])
    job = open_api().submit(JobSpec(["true"], hold=True))
    assert run("scontrol", ["update", f"JobId={job}", "Priority=9"]) == 0
    assert f"scontrol: warning: job {job}: the priority is cut from 9 to 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("squeue -o %i%!", "%!"),
        ("squeue -O JobID,Colour", "Colour"),
        ("squeue --json", "--json"),
        ("squeue --jobs=", "--jobs"),
        ("scancel -u *", "Invalid user name"),
        ("squeue -t blue", "BLUE"),
        ("squeue -M other", "other"),
        ("sacct -o ConsumedEnergy", "ConsumedEnergy"),
        ("sacct -S soon", "soon"),
        ("sinfo -t blue", "blue"),
        ("scontrol suspend 1", "suspend"),
        ("sacctmgr add user x", "supported"),
    ],
)
def test_what_is_lacking_is_refused_by_name(slurm, line, named):
    assert named in slurm(line, code=1)


def test_each_queue_is_an_account(slurm):
    for line in ("sacctmgr -n -s list user ann format=account%256", "sshare -U --format Account%256 --noheader"):
        assert [name.strip() for name in slurm(line)] == ["root", "main"]


def test_others_see_neither_secrets_nor_forged_lines(lab, slurm, monkeypatch):
    text = "x\n9 JobState=COMPLETED\x1b[2J"
    job = lab.api.submit(JobSpec(["run", "secret"], text, comment=text, cwd="/secret", output="secret", hold=True))
    assert "/secret/secret" in slurm(f"squeue -h -j {job} -O stdout:")
    monkeypatch.setenv("TREADLE_TOKEN", lab.api.create_token(TokenRequest("nobody")).token)
    monkeypatch.setenv("TREADLE_CLUSTER", json.loads((lab.state / "endpoints.json").read_text())["http"])
    fields = "name:,comment:,command:,workdir:,stdout:"
    for line in (f"squeue -h -O {fields} -j", "sacct -nP -o jobname,comment,workdir,stdout -j", "scontrol -o show job"):
        [shown] = slurm(line, job)
        assert shown.isprintable() and "secret" not in shown
    assert shown.count("JobState=") == 1
    assert slurm("sacct -n") == slurm("scancel -t PD") == []
    assert "may not" in slurm(f"scancel {job}", code=1)
    assert lab.api.job(job).state == "waiting"


def test_a_cleared_environment_finds_the_cluster(bash):
    assert bash('env -i "$(command -v sinfo)" -h -o %P').stdout == "main*\n"


def test_with_no_cluster_ones_own_is_started_with_its_settings(site):
    site.name_no_cluster()
    (site.folder / ".config/treadle").mkdir(parents=True)
    site.write(".config/treadle/config.toml", '[agent]\nname = "mine"\n')
    sinfo = with_slurm(site).folder / "slurm-bin/sinfo"
    eventually(lambda: subprocess.check_output([sinfo, "-ho%D"], env={}) == b"1\n")
    assert subprocess.check_output([sinfo, "-ho%N"], env={}) == b"mine\n"
    assert site.state.exists()


def test_a_cluster_that_is_away_is_not_taken_for_a_job_that_ended(slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_CLUSTER", str(tmp_path / "none"))
    assert slurm("squeue -j 1", code=1).startswith("slurm_load_jobs error: Unable to contact slurm controller")


def test_a_step_and_a_task_are_named_as_in_slurm(lab, slurm, bash):
    job = bash("sbatch --parsable -a 5-6 --wrap 'srun sleep 600; sleep 600'").stdout.strip()
    eventually(lambda: slurm(f"squeue -h -o %i -s {job}_5.0,{job}_6.0") == [f"{job}_5.0", f"{job}_6.0"])
    [own_id] = slurm(f"squeue -h -o %A -j {job}_6")
    slurm(f"scancel {job}_5.0 {own_id}")
    ends = [f"{job}_5|RUNNING", f"{job}_5.batch|RUNNING", f"{job}_5.0|CANCELLED"]
    ends += [f"{job}_6|CANCELLED by {os.geteuid()}", f"{job}_6.batch|CANCELLED", f"{job}_6.0|CANCELLED"]
    eventually(lambda: slurm(f"sacct -nP -o jobid,state -j {job}") == ends)
    slurm(f"scontrol requeuehold {job}_5")
    eventually(lambda: slurm(f"squeue -h -O reason:|,restartcnt: -j {job}") == ["JobHeldUser|1"])
