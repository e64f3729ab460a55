"""AMD GPUs, from the files of the kernel's `amdkfd` driver. ROCm reads the same ones, so no tool is needed."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from treadle.agent.hardware import pci
from treadle.agent.hardware.gpu_scan import AMD, Card, GpuScan, Offer, Process
from treadle.model.hardware import Gpu

MODEL_LISTS = (Path("/opt/amdgpu/share/libdrm/amdgpu.ids"), Path("/usr/share/libdrm/amdgpu.ids"))
# The small GPUs inside Ryzen processors. A task that wants the machine's real card must not be given one of these.
_BUILT_IN = re.compile(r"gfx(801|90[29c]|103[3567]|1103|115[023])")
_OWN_MEMORY_HEAPS = (1, 2)


def scan_amd(sysfs: Path, proc: Path) -> GpuScan:
    """In the driver's order, which is ROCm's. A GPU that this process's cgroup denies is left out by both."""
    kfd = sysfs / "class/kfd/kfd"
    folders = sorted(kfd.glob("topology/nodes/[0-9]*"), key=lambda folder: int(folder.name))
    nodes = {folder: found for folder in folders if (found := _properties(folder)).get("simd_count")}
    serials = Counter(node.get("unique_id", 0) for node in nodes.values())
    processes = _processes(kfd, proc)
    partitions: Counter[str] = Counter()
    offers: list[Offer] = []
    for folder, node in nodes.items():
        minor, serial = node.get("drm_render_minor", 0), node.get("unique_id", 0)
        address = _pci_address(sysfs, node)
        device = sysfs / f"bus/pci/devices/{address}"
        # Many Radeons have no serial number, and a card's partitions may share one. ROCm then has no name for them.
        uuid = f"GPU-{serial:016x}" if serial and serials[serial] == 1 else f"AMD-{address}-{partitions[address]}"
        partitions[address] += 1
        architecture = _architecture(node.get("gfx_target_version", 0))
        model = f"{_model(device)} {architecture}".strip()
        busy = _number(device / "gpu_busy_percent", r"(\d+)")
        card = Card(len(offers), uuid, model, minor, address, busy)
        if _BUILT_IN.fullmatch(architecture):
            # With no device numbers, so that tasks can still draw and decode video with it.
            gpu = Gpu(uuid, model, None, "it is the processor's built-in graphics", address, vendor=AMD, excluded=True)
        else:
            numbers = _device_numbers(sysfs, minor)
            gpu = Gpu(uuid, model, None, _problem(device), address, numbers, _memory_mib(folder), AMD)
        offers.append(Offer(gpu, card, tuple(processes[_read(folder / "gpu_id")])))
    return GpuScan(tuple(offers))


def _read(path: Path) -> str:
    """Empty where the driver refuses: for a denied card, one that sleeps or resets, or a process that has ended."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path, pattern: str) -> int | None:
    match = re.search(pattern, _read(path))
    return int(match[1]) if match else None


def _properties(folder: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", _read(folder / "properties"))}


def _pci_address(sysfs: Path, node: dict[str, int]) -> str:
    """A partition's render node is on no PCI bus, and its location has its number in place of the PCI function."""
    location = node.get("location_id", 0)
    of_card = f"{node.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
    return pci.address_of_device(sysfs, pci.DRM_MAJOR, node.get("drm_render_minor", 0)) or of_card


def _architecture(version: int) -> str:
    """90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _model(device: Path) -> str:
    """By the list that ROCm's own tools use, since only server cards carry a name."""
    ids = ",\t".join(_read(device / name).removeprefix("0x").upper() for name in ("device", "revision")) + ",\t"
    rows = (row for path in MODEL_LISTS for row in _read(path).splitlines() if row.startswith(ids))
    return next(rows, "").removeprefix(ids) or _read(device / "product_name") or "AMD"


def _device_numbers(sysfs: Path, render_minor: int) -> tuple[tuple[int, int], ...]:
    """Its render node and the `cardN` beside it. `/dev/kfd` serves all cards, and obeys each render node's rule."""
    beside = (sysfs / f"dev/char/{pci.DRM_MAJOR}:{render_minor}/device/drm").glob("card[0-9]*")
    minors = [render_minor, *(int(path.name.removeprefix("card")) for path in beside)]
    return tuple((pci.DRM_MAJOR, minor) for minor in minors)


def _memory_mib(node: Path) -> int | None:
    banks = map(_properties, node.glob("mem_banks/*"))
    total = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _OWN_MEMORY_HEAPS)
    return total >> 20 or None


def _problem(device: Path) -> str | None:
    errors = _number(device / "ras/umc_err_count", r"\bue: (\d+)")
    return f"it has had uncorrectable ECC errors ({errors}) since its driver was loaded" if errors else None


def _processes(kfd: Path, proc: Path) -> defaultdict[str, list[Process]]:
    """By the driver's id for each GPU. A process has queues only on the GPUs to which it has sent work."""
    found: defaultdict[str, list[Process]] = defaultdict(list)
    for folder in sorted(kfd.glob("proc/[0-9]*")):
        with suppress(OSError):  # It has just ended.
            for gpu_id in {_read(path) for path in folder.glob("queues/*/gpuid")} - {""}:
                name, used_bytes = _read(proc / folder.name / "comm"), _number(folder / f"vram_{gpu_id}", r"(\d+)")
                found[gpu_id].append(Process(int(folder.name), name, memory_mib=used_bytes and used_bytes >> 20))
    return found
