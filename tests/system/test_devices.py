"""FPGAs, GPUs and NUMA nodes from the command line to the task, with stand-ins for the vendors' tools."""

import json
import os
import pwd
from pathlib import Path

import pytest

from tests.agent.hardware.conftest import Bench
from tests.agent.hardware.stand_ins import gpu_xml
from tests.support.live import eventually, until_exists

pytestmark = pytest.mark.slow


@pytest.fixture
def tools(site):
    bench = Bench(site.folder / "bench")
    site.env["PATH"] = f"{bench.folder / 'bin'}:{site.env['PATH']}"
    return bench


def test_fpgas_are_programmed_only_on_a_mismatch_and_kept_across_a_crash(site, tools):
    tools.install("aocl", intel=[{"name": "first"}, {"name": "second"}])
    daemon = site.up("--fpgas", "acl0/243:0,acl1/244:1")
    site.write("fft.aocx", "fft")
    card = site("run", "--bitstream", "fft.aocx", "sh", "-c", "echo $TREADLE_FPGAS").stdout.strip()
    holder = site.submit(f"echo $TREADLE_FPGAS > held; {until_exists('go')}", "--bitstream", "fft.aocx")
    assert site.written("held") == [card]

    daemon.kill()
    daemon.start()
    [row] = [row for row in site("nodes").stdout.splitlines() if card in row]
    assert "fft.aocx" in row and f"job {holder}" in row
    [other] = {"acl0", "acl1"} - {card}
    assert site("run", "--fpgas", 1, "sh", "-c", "echo $TREADLE_FPGAS").stdout == f"{other}\n"
    both = site.start("echo $TREADLE_FPGAS > both", fpgas=2)
    assert site.api.job(both).state == "waiting"
    site("cancel", both)
    site.release("go")
    site.ended(holder)
    assert site("run", "--bitstream", "fft.aocx", "sh", "-c", "echo $TREADLE_FPGAS").stdout == f"{card}\n"
    assert [line.split()[1] for line in tools.programmed()] == ["fft"]
    assert "3 fpgas, and the largest node has 2" in site("submit", "--fpgas", 3, "true", code=2).stderr
    assert "'nonesuch'" in site("submit", "--fpgas", 1, "--fpga-type", "nonesuch", "true", code=2).stderr


def test_gpus_are_handed_out_whole_or_in_parts_and_kept_across_a_crash(site, tools):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("the real driver would be asked before the stand-in")
    taken = gpu_xml("GPU-c", 2, processes=[(os.getpid(), "C", "stranger", None)])
    tools.install("nvidia-smi", gpus=[gpu_xml("GPU-a", 0), gpu_xml("GPU-b", 1), taken])
    daemon = site.up()
    assert site("run", "sh", "-c", "echo [${CUDA_VISIBLE_DEVICES-unset}]").stdout == "[]\n"
    script = f"echo $CUDA_VISIBLE_DEVICES >> cards; {until_exists('go')}"
    site.submit(script, "--gpus", 0.5, "-n", 2, "--gpu-model", "a100")
    shared, same = site.written("cards", 2)
    assert shared == same

    daemon.kill()
    daemon.start()
    job = site.start(script, gpus=1, count=2)
    assert {shared, site.written("cards", 3)[2]} == {"GPU-a", "GPU-b"}
    assert site.api.job(job).running == 1
    [row] = [row for row in site("nodes").stdout.splitlines() if "GPU-c" in row]
    assert "withheld" in row and "stranger" in row
    why = site.api.job(site.start("true", gpus=3)).why
    user = pwd.getpwuid(os.getuid()).pw_name
    assert why.waiting_helps and f"in use outside Treadle by stranger (pid {os.getpid()}, user {user})" in why.message


def test_declared_gpus_are_handed_out_within_the_agents_own_visible_devices(site):
    site.env["CUDA_VISIBLE_DEVICES"] = "1,2"
    declared = '[agent.hardware]\ngpus = [{ model = "A100", count = 2, memory = "40G" }, { model = "T4" }]'
    site.up("--config", site.write("settings.toml", declared))
    script = "echo $CUDA_VISIBLE_DEVICES $TREADLE_GPUS"
    assert site("run", "--gpus", 1, "--gpu-model", "h100,a100", "sh", "-c", script).stdout == "1 GPU-declared-1\n"
    assert "started with CUDA_VISIBLE_DEVICES='1,2'" in site("submit", "--gpus", 3, "true", code=2).stderr


def test_a_task_is_bound_to_a_numa_node_of_its_own(site):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    declared = "".join(f"[[agent.hardware.numa]]\nid = {n}\ncpus = [{cpus[n]}]\nmemory = '2G'\n" for n in (0, 1))
    site.up("--config", site.write("settings.toml", declared), vcores=2)
    site.submit("grep Cpus_allowed_list /proc/self/status >> cpus; sleep 600", "--numa", "single", "-n", 2)
    assert sorted(int(line.split()[1]) for line in site.written("cpus", 2)) == cpus
    assert "on one NUMA node" in site("submit", "--numa", "single", "--vcores", 2, "true", code=2).stderr


def test_a_gpus_use_is_recorded_across_a_crash_and_a_job_that_leaves_it_idle_is_stopped(site, tools):
    tools.install("nvidia-smi", gpus=[gpu_xml("GPU-a", busy=60)])
    settings = site.write("settings.toml", "[agent.hardware]\nscan_interval = 0.2\n")
    daemon = site.up("--config", settings, "--queues", site.write("queues.toml", "[queues.gpu]\nmax_gpu_idle = 1\n"))
    job = site.start("trap 'exit 0' TERM; echo $$ > pid; sleep 600 & wait", gpus=1, queue="gpu")

    def use(**how):
        tools.write("next.json", json.dumps({"gpus": [gpu_xml("GPU-a", **how)]})).replace(tools.folder / "state.json")

    use(busy=60, processes=[(site.written("pid")[0], "C", "python", None)])
    before = eventually(lambda: (usage := site.api.job(job).usage).peak_gpu_memory_mib and usage)
    daemon.kill()
    use(busy=0)
    daemon.start()
    ended = site.ended(job)
    assert (ended.state, ended.exit_code, ended.usage.peak_gpu_memory_mib) == ("failed", None, 2048)
    assert 0 < ended.usage.gpu_busy_s < ended.usage.gpu_measured_s > before.gpu_measured_s
    assert [event.kind for event in ended.timeline][-3:] == ["idle", "setback", "ended"]
    assert "2 GiB at a card's peak" in site("status", job).stdout.splitlines()[-1]
    [row] = site.json("usage")["usage"]
    assert row["used_gpu_hours"] == pytest.approx(ended.usage.gpu_busy_s / 3600)
    assert row["used_core_hours"] == pytest.approx(ended.usage.cpu_s / 3600)
    assert row["unmeasured_core_hours"] == 0
