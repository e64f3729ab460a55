import asyncio
import subprocess
from pathlib import Path

import pytest

from tests.agent.hardware.stand_ins import gpu_xml
from tests.support.needs import lacking, program
from treadle.agent.hardware import nvidia
from treadle.model.hardware import Assignment, Hardware

A, B = gpu_xml("GPU-a", 1), gpu_xml("GPU-b", 0)
TRAINING = (4242, "C", "python", None)


def problems(inventory, ours=()):
    return {gpu.uuid: gpu.problem for gpu in asyncio.run(inventory.scan(lambda pid: pid in ours)).gpus}


def test_a_machine_with_no_tools_has_no_cards_and_no_warnings(bench):
    inventory = bench.inventory()
    assert asyncio.run(inventory.scan(lambda pid: False)) == Hardware()
    assert inventory.environment(Assignment()) == {"CUDA_VISIBLE_DEVICES": ""}
    assert not (bench.folder / "agent").exists()


def test_a_task_sees_its_card_by_uuid_and_is_denied_the_others_by_minor(bench):
    bench.install("nvidia-smi", gpus=[A, B])
    bench.write("sys/bus/pci/devices/0000:a1:00.0/numa_node", "1\n")
    bench.write("sys/bus/pci/devices/0000:a0:00.0/numa_node", "-1\n")
    inventory = bench.inventory()
    assert problems(inventory) == {"GPU-a": None, "GPU-b": None}
    assert [gpu.numa_node for gpu in inventory.hardware.gpus] == [1, None]
    assert inventory.environment(Assignment(gpus={"GPU-a": 250})) == {
        "CUDA_VISIBLE_DEVICES": "GPU-a",
        "TREADLE_GPUS": "GPU-a",
    }
    assert inventory.denied_devices(Assignment(gpus={"GPU-a": 250})) == [(195, 0)]
    assert inventory.denied_devices(Assignment()) == [(195, 0), (195, 1)]


def utilisation(inventory):
    return {uuid: offer.card.utilization_percent for uuid, offer in inventory.gpu_readings.items()}


def test_a_stranger_is_logged_once_with_its_user_and_a_failed_scan_leaves_no_reading(bench, caplog):
    bench.write("proc/4242/status", "Uid:\t0\t0\t0\t0\n")
    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-a", 1, processes=[TRAINING])])
    inventory = bench.inventory()
    problems(inventory, ours=[4242])
    assert not caplog.messages
    problems(inventory)
    bench.set(broken="nvidia-smi")
    problems(inventory)
    assert not inventory.gpu_readings
    bench.set(broken=None)
    problems(inventory)
    assert caplog.messages == ["GPU GPU-a is in use outside Treadle by python (pid 4242, user root)"]


def test_a_card_on_which_a_stranger_computes_is_withheld_until_it_stops(bench):
    drawing = gpu_xml("GPU-b", 0, processes=[(700, "G", "Xorg", None)])
    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-a", 1, processes=[TRAINING], busy=90), drawing])
    inventory = bench.inventory()
    assert problems(inventory, ours=[4242]) == {"GPU-a": None, "GPU-b": None}
    assert utilisation(inventory) == {"GPU-a": 90, "GPU-b": 0}
    assert problems(inventory) == {"GPU-a": "in use outside Treadle by python (pid 4242)", "GPU-b": None}
    bench.set(gpus=[A, B])
    assert problems(inventory) == {"GPU-a": None, "GPU-b": None}
    assert utilisation(inventory) == {"GPU-a": 0, "GPU-b": 0}


def test_a_task_that_ends_during_the_scan_is_not_taken_for_a_stranger(bench):
    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-a", 1, processes=[TRAINING])], gpus_next=[A])
    assert problems(bench.inventory()) == {"GPU-a": None}


@pytest.mark.parametrize("name", [0, "0", "gpu-A"])
def test_an_exclusion_stays_with_its_card_when_indexes_shift(bench, name):
    bench.install("nvidia-smi", gpus=[A, B])
    inventory = bench.inventory(exclude_gpus=(name, 7))
    assert problems(inventory) == {"GPU-a": "it is in exclude_gpus", "GPU-b": None}
    assert inventory.hardware.warnings == ("exclude_gpus names 7, which is not here",)
    bench.set(gpus=[B])
    assert problems(inventory) == {"GPU-a": "it is in exclude_gpus", "GPU-b": None}
    assert inventory.denied_devices(Assignment(gpus={"GPU-b": 1000})) == [(195, 1)]


def test_only_the_allowed_indexes_are_offered(bench):
    bench.install("nvidia-smi", gpus=[A, B])
    inventory = bench.inventory(gpu_indexes=(1, 5))
    assert problems(inventory) == {"GPU-a": "it is not in gpu_indexes", "GPU-b": None}
    assert [gpu.excluded for gpu in inventory.hardware.gpus] == [True, False]
    assert inventory.hardware.warnings == ("gpu_indexes names 5, which is not here",)


def test_a_card_that_goes_is_withheld_and_still_denied(bench):
    bench.install("nvidia-smi", gpus=[A, B])
    inventory = bench.inventory()
    problems(inventory)
    bench.set(gpus=[B])
    assert problems(inventory) == {"GPU-a": "the last scan did not find it", "GPU-b": None}
    assert inventory.denied_devices(Assignment()) == [(195, 0), (195, 1)]


@pytest.mark.parametrize(("uid", "user"), [(0, "root"), (3999999, "3999999")])
def test_a_strangers_user_is_named(bench, uid, user):
    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-a", processes=[TRAINING])])
    bench.write("proc/4242/status", f"Name:\tUid: 1\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
    assert problems(bench.inventory()) == {"GPU-a": f"in use outside Treadle by python (pid 4242, user {user})"}


@pytest.mark.parametrize(
    ("kind", "name", "mode", "is_withheld"),
    [
        ("C+G", "/opt/google/chrome/chrome", "Default", False),
        ("C+G", "/opt/google/chrome/chrome", "Exclusive_Process", True),
        ("C", "nvidia-cuda-mps-server", "Default", False),
        ("M+C", "/usr/bin/nvidia-cuda-mps-server", "Exclusive_Process", False),
        ("M+C", "python", "Exclusive_Process", True),
    ],
)
def test_only_a_process_that_would_be_in_a_tasks_way_withholds_a_card(bench, kind, name, mode, is_withheld):
    card = gpu_xml("GPU-a", processes=[(9, kind, name, None)], more=f"<compute_mode>{mode}</compute_mode>")
    bench.install("nvidia-smi", gpus=[card])
    inventory = bench.inventory()
    assert bool(problems(inventory)["GPU-a"]) == is_withheld
    assert inventory.hardware.gpus[0].exclusive == (mode != "Default")


def test_a_fatal_xid_withholds_its_card_until_the_agent_restarts(bench, monkeypatch):
    monkeypatch.setattr(nvidia, "find_spec", lambda name: None)
    bench.install("nvidia-smi", gpus=[A, B])
    bench.write("proc/driver/nvidia/version", "")
    inventory = bench.inventory()
    problems(inventory)
    assert "Xid errors of GPUs go unseen" in inventory.hardware.warnings[0]
    before = "4,900,10,-;NVRM: Xid (PCI:0000:a0:00): 79, pid=1, GPU has fallen off the bus.\n"
    bench.write("dev/kmsg", before)
    assert problems(inventory) == {"GPU-a": None, "GPU-b": None}
    bench.write(
        "dev/kmsg",
        f"{before}4,901,20,-;NVRM: Xid (PCI:0000:a0:00): 31, pid=7, name=python, MMU Fault\n"
        "6,902,30,-;usb 1-1: Product: NVRM: Xid (PCI:0000:a0:00): 79,\n SUBSYSTEM=usb\n"
        "4,903,40,-;NVRM: Xid (PCI:0000:a1:00 GPU-I:05): 119, pid=7, Timeout waiting for RPC from GSP0!\n",
    )
    withheld = {"GPU-a": "the driver logged Xid 119, GSP timeout: reset it and restart the agent", "GPU-b": None}
    assert problems(inventory) == withheld
    assert problems(bench.inventory()) == {"GPU-a": None, "GPU-b": None}
    bench.write("dev/kmsg", "6,5000,90,-;the log has wrapped round\n")
    assert problems(inventory) == withheld


def test_cards_are_withheld_while_the_tool_fails(bench):
    bench.install("nvidia-smi", gpus=[A])
    inventory = bench.inventory()
    problems(inventory)
    bench.set(broken="nvidia-smi")
    assert problems(inventory) == {
        "GPU-a": "the scan for GPUs failed: nvidia-smi exited with 1: the driver is not loaded"
    }
    bench.set(broken=None)
    assert problems(inventory) == {"GPU-a": None}


def test_mig_slices_are_named_withheld_and_denied_one_by_one(bench):
    brief = """GPU 0: NVIDIA A100 (UUID: GPU-a)
      MIG 1g.10gb     Device  0: (UUID: MIG-x)
      MIG 2g.10gb     Device  1: (UUID: MIG-y)"""
    sliced = gpu_xml("GPU-a", 1, slices=[3, 5], processes=[(4242, "C", "python", 5)])
    bench.install("nvidia-smi", gpus=[sliced, B], brief=brief)
    bench.write("proc/devices", "Character devices:\n195 nvidia\n234 nvidia-caps-imex-channels\n235 nvidia-caps\n")
    minors = "config 1\ngpu1/gi3/access 30\ngpu1/gi3/ci0/access 31\ngpu1/gi5/access 50\ngpu1/gi5/ci0/access 51\n"
    bench.write("proc/driver/nvidia-caps/mig-minors", minors)
    inventory = bench.inventory()
    assert problems(inventory) == {"MIG-x": None, "MIG-y": "in use outside Treadle by python (pid 4242)", "GPU-b": None}
    assert inventory.hardware.gpus[0].model == "NVIDIA A100 MIG 1g.10gb"
    assert utilisation(inventory) == {"MIG-x": None, "MIG-y": None, "GPU-b": 0}
    assert inventory.denied_devices(Assignment(gpus={"MIG-x": 1000})) == [(195, 0), (235, 50), (235, 51)]


@pytest.fixture
def nvml(request, tmp_path, monkeypatch):
    """Puts a stand-in for the driver's library under the real binding."""
    try:
        import pynvml  # noqa: F401
    except ImportError:
        lacking("nvidia-ml-py")
    source = Path(__file__).with_name("nvml_stand_in.c")
    flags = ["-shared", "-fPIC", *getattr(request, "param", [])]
    subprocess.run([program("cc"), *flags, "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("nvml", "name"),
    [
        ([r'-DNAME="caf\xe9"'], "a process"),
        (["-DnvmlDeviceGetComputeRunningProcesses_v3=nvmlDeviceGetComputeRunningProcesses_v2"], "train"),
    ],
    ids=["a name that is not UTF-8", "a driver before 510"],
    indirect=["nvml"],
)
def test_nvml_still_finds_a_stranger(nvml, bench, name):
    bench.write("proc/driver/nvidia/version", "")
    in_use = f"in use outside Treadle by {name} (pid 4242)"
    assert problems(bench.inventory()) == {"GPU-0": None, "MIG-10": None, "MIG-12": in_use}


def test_nvml_gives_cards_slices_and_processes_and_a_lost_card_costs_no_other(nvml, bench):
    bench.write("proc/driver/nvidia/version", "")
    bench.write("dev/kmsg", "")
    inventory = bench.inventory()
    assert problems(inventory) == {
        "GPU-0": None,
        "MIG-10": None,
        "MIG-12": "in use outside Treadle by train (pid 4242)",
    }
    assert [(gpu.model, gpu.pci_address, gpu.device_numbers) for gpu in inventory.hardware.gpus[:2]] == [
        ("NVIDIA A100", "0000:a0:00.0", ((195, 2),)),
        ("NVIDIA A100 MIG 1g.10gb", "0000:a2:00.0", ((195, 0),)),
    ]
    assert [gpu.memory_mib for gpu in inventory.hardware.gpus] == [40960, 9728, 9728]
    assert inventory.hardware.warnings == ("GPU 1 is unusable: GPU is lost",)
    assert utilisation(inventory) == {"GPU-0": 80, "MIG-10": None, "MIG-12": None}
    assert inventory.gpu_readings["GPU-0"].card.used_memory_mib == 300
    assert [process.memory_mib for process in inventory.gpu_readings["MIG-12"].processes] == [700]


def inside(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


BROWSER = (9, "C+G", "train", None)
EXCLUSIVE = inside("compute_mode", "Exclusive_Process")
RESET = "it needs a reset to remap or retire faulty memory"
IN_USE = "in use outside Treadle by train (pid 9)"
STATES = [
    (".errors=2", inside("ecc_errors/volatile/dram_uncorrectable", 2), [], "uncorrectable ECC errors (2) since"),
    (".remap_pending=1", inside("remapped_rows/remapped_row_pending", "Yes"), [], RESET),
    (".remap_failed=1", inside("remapped_rows/remapped_row_failure", "Yes"), [], "could not repair"),
    (".retiring=1", inside("retired_pages/pending_blacklist", "Yes"), [], RESET),
    (".recovery=2", inside("gpu_recovery_action", "Reboot"), [], "the driver asks for recovery: Reboot"),
    (".mode=2", inside("compute_mode", "Prohibited"), [], "Prohibited"),
    (".mode=3", EXCLUSIVE, [], None),
    (".browser=9", "", [BROWSER], None),
    (".browser=9,.mode=3", EXCLUSIVE, [BROWSER], IN_USE),
    (".mps_client=9", "", [(9, "M+C", "train", None)], IN_USE),
]


@pytest.mark.parametrize(
    ("nvml", "xml", "processes", "problem"),
    [pytest.param([f"-DSTATE={state}"], *rest, id=state) for state, *rest in STATES],
    indirect=["nvml"],
)
def test_nvml_and_nvidia_smi_judge_a_card_alike(nvml, bench, xml, processes, problem):
    def first_card():
        gpu = asyncio.run(bench.inventory().scan(lambda pid: False)).gpus[0]
        return gpu.problem, gpu.exclusive, gpu.memory_mib

    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-0", processes=processes, more=xml)])
    from_tool = first_card()
    bench.set(broken="nvidia-smi")
    bench.write("proc/driver/nvidia/version", "")
    assert first_card() == from_tool
    assert problem in from_tool[0] if problem else from_tool[0] is None
