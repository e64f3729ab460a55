"""AMD GPUs, in a made-up /sys with the files that the kernel's amdkfd and amdgpu drivers write."""

import asyncio

import pytest

from tests.agent.hardware.stand_ins import gpu_xml
from treadle.agent.hardware import amdgpu
from treadle.model.hardware import Assignment
from treadle.model.task_variables import CARD_ORDER, CARDS

KFD = "sys/class/kfd/kfd"
A, B = "GPU-00000000000000a1", "GPU-00000000000000b2"


@pytest.fixture(autouse=True)
def processor(bench, monkeypatch):
    bench.write(f"{KFD}/topology/nodes/0/properties", "cpu_cores_count 16\nsimd_count 0\ndrm_render_minor 0\n")
    bench.write(f"{KFD}/topology/nodes/0/gpu_id", "0\n")
    models = bench.write("amdgpu.ids", "1.0.0\n740F,\t01,\tAnother\n740F,\t02,\tAMD Instinct MI210\n")
    monkeypatch.setattr(amdgpu, "MODEL_LISTS", (bench.folder / "absent", models))


def add(bench, node, bus, serial=0, *, version=90010, partition=0, device="0x740f"):
    """Node N has the render minor 127 + N and the id 1000 + N."""
    folder, address = f"{KFD}/topology/nodes/{node}", f"0000:{bus:02x}:00.0"
    properties = {
        "cpu_cores_count": 0,
        "simd_count": 416,
        "gfx_target_version": version,
        "location_id": bus << 8 | partition,
        "domain": 0,
        "drm_render_minor": 127 + node,
        "unique_id": serial,
    }
    bench.write(f"{folder}/properties", "".join(f"{name} {value}\n" for name, value in properties.items()))
    bench.write(f"{folder}/gpu_id", f"{1000 + node}\n")
    bench.write(f"{folder}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {64 << 30}\nflags 0\n")
    for name, text in {"device": device, "revision": "0x02", "numa_node": "1", "gpu_busy_percent": "0"}.items():
        bench.write(f"sys/bus/pci/devices/{address}/{name}", f"{text}\n")
    parent = bench.folder / "sys/devices" / (f"platform/amdgpu_xcp_{node}" if partition else f"pci0000:00/{address}")
    for name in (f"card{node}", f"renderD{127 + node}"):
        (parent / "drm" / name).mkdir(parents=True)
    (parent / f"drm/renderD{127 + node}/device").symlink_to(parent)
    (bench.folder / "sys/dev/char").mkdir(parents=True, exist_ok=True)
    (bench.folder / f"sys/dev/char/226:{127 + node}").symlink_to(parent / f"drm/renderD{127 + node}")


def started(bench, **settings):
    inventory = bench.inventory(**settings)
    asyncio.run(inventory.scan(lambda pid: False))
    return inventory


def problems(inventory):
    return {gpu.uuid: gpu.problem for gpu in inventory.hardware.gpus}


def shown(inventory, *uuids, **options):
    environment = inventory.environment(Assignment(gpus=dict.fromkeys(uuids, 1000)), **options)
    assert environment.keys() <= {*CARDS, CARD_ORDER}
    return [environment[f"{name}_VISIBLE_DEVICES"] for name in ("ROCR", "HIP", "CUDA")]


def test_cards_are_found_shown_to_their_task_and_denied_to_others(bench):
    add(bench, 2, 0xC3, 0xA1)
    add(bench, 10, 0x03, 0xB2)
    inventory = started(bench)
    assert [(g.uuid, g.model, g.memory_mib, g.pci_address, g.numa_node, g.vendor) for g in inventory.hardware.gpus] == [
        (A, "AMD Instinct MI210 gfx90a", 65536, "0000:c3:00.0", 1, "amd"),
        (B, "AMD Instinct MI210 gfx90a", 65536, "0000:03:00.0", 1, "amd"),
    ]
    assert shown(inventory, B) == shown(inventory, B, numbers=True, filtered=True) == [B, "0", "0"]
    assert shown(inventory, A, gang_gpus=[B, A]) == [f"{B},{A}", "0,1", "0,1"]
    assert shown(inventory) == ["", "", ""]
    assert inventory.denied_devices(Assignment(gpus={B: 1000})) == [(226, 2), (226, 129)]


def test_cards_and_partitions_that_rocm_cannot_name_go_by_number_among_those_that_the_task_can_open(bench):
    add(bench, 1, 0x03, version=100300, device="0x73bf")
    add(bench, 2, 0x05, 0xA1, version=90402, device="0x74a1")
    add(bench, 3, 0x05, 0xA1, version=90402, device="0x74a1", partition=1)
    bench.write("sys/bus/pci/devices/0000:05:00.0/product_name", "AMD Instinct MI300X OAM\n")
    inventory = started(bench)
    assert [(gpu.uuid, gpu.model) for gpu in inventory.hardware.gpus] == [
        ("AMD-0000:03:00.0-0", "AMD gfx1030"),
        ("AMD-0000:05:00.0-0", "AMD Instinct MI300X OAM gfx942"),
        ("AMD-0000:05:00.0-1", "AMD Instinct MI300X OAM gfx942"),
    ]
    assert shown(inventory, "AMD-0000:05:00.0-1") == ["2", "0", "0"]
    assert shown(inventory, "AMD-0000:05:00.0-1", filtered=True) == ["0", "0", "0"]


def test_a_processors_own_graphics_is_neither_offered_nor_denied_and_keeps_its_number(bench):
    add(bench, 1, 0x12, version=100306)
    add(bench, 2, 0x03, version=110000)
    inventory = started(bench)
    assert [gpu.excluded for gpu in inventory.hardware.gpus] == [True, False]
    assert inventory.denied_devices(Assignment()) == [(226, 2), (226, 129)]
    assert shown(inventory, "AMD-0000:03:00.0-0", filtered=True) == ["1", "0", "0"]


def test_on_a_machine_with_both_vendors_a_task_sees_none_of_the_others(bench):
    bench.install("nvidia-smi", gpus=[gpu_xml("GPU-n")])
    add(bench, 1, 0x03, 0xA1)
    inventory = started(bench)
    assert shown(inventory, A) == shown(inventory, A, gang_gpus=[A, "GPU-n"]) == [A, "0", ""]
    assert shown(inventory, "GPU-n") == ["", "", "GPU-n"]
    bench.set(broken="nvidia-smi")
    assert problems(started(bench, exclude_gpus=(0,))) == {A: None}


def test_a_card_with_a_stranger_or_with_memory_errors_is_withheld(bench):
    for node, serial in enumerate((0xA1, 0xB2, 0xC3), 1):
        add(bench, node, node, serial)
    bench.write(f"{KFD}/proc/4242/queues/0/gpuid", "1001")
    bench.write(f"{KFD}/proc/4242/queues/1/gpuid", "1001")
    bench.write(f"{KFD}/proc/4242/vram_1001", f"{3 << 30}\n")
    bench.write("proc/4242/comm", "python\n")
    bench.write("proc/4242/status", "Uid:\t0\t0\t0\t0\n")
    bench.write("sys/bus/pci/devices/0000:01:00.0/gpu_busy_percent", "97\n")
    bench.write("sys/bus/pci/devices/0000:02:00.0/ras/umc_err_count", "ue: 2\nce: 0\n")
    bench.write("sys/bus/pci/devices/0000:03:00.0/ras/umc_err_count", "ue: 0\nce: 9\n")
    inventory = started(bench)
    assert list(problems(inventory).values()) == [
        "in use outside Treadle by python (pid 4242, user root)",
        "it has had uncorrectable ECC errors (2) since its driver was loaded",
        None,
    ]
    assert inventory.gpu_readings[A].card.utilization_percent == 97
    assert [process.memory_mib for process in inventory.gpu_readings[A].processes] == [3072]


@pytest.mark.parametrize(
    ("environment", "offered"),
    [
        ({"ROCR": B}, [B]),
        ({"ROCR": "1", "CUDA": ""}, [B]),
        ({"HIP": "1", "CUDA": "0"}, [B]),
        ({"CUDA": "1"}, [B]),
        ({"ROCR": "1,0", "HIP": "1"}, [A]),
        ({"ROCR": ""}, []),
        ({"CUDA": ""}, []),
    ],
)
def test_an_agent_keeps_to_the_cards_that_rocm_would_show_it(bench, monkeypatch, environment, offered):
    add(bench, 1, 0x03, 0xA1)
    add(bench, 2, 0x04, 0xB2)
    for name, value in environment.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert [uuid for uuid, problem in problems(started(bench)).items() if not problem] == offered
