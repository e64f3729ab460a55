"""NVIDIA GPUs, from NVML where its binding is installed, else from `nvidia-smi -q -x`."""

import asyncio
import html
import math
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from treadle.agent.hardware.pci import normal_address
from treadle.agent.hardware.tools import lines_of, run_tool
from treadle.model.errors import InputError
from treadle.model.hardware import Gpu

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

NVIDIA_MAJOR = 195
PROHIBITED = "its compute mode is Prohibited"
REMAPPING_FAILED = "it has memory faults that row remapping could not repair"
_PROCESS_NAME = re.compile(r"(?<=<process_name>)(?:(?!</?process_name>).)*+(?=</process_name>)", re.DOTALL)


class Process(Struct, frozen=True):
    """One that computes. Those that only draw, as a display server does, are left out."""

    pid: int
    name: str
    gpu_instance: int | None = None
    compute_instance: int | None = None

    def __str__(self) -> str:
        return f"{self.name or 'a process'} (pid {self.pid})"


class Slice(Struct, frozen=True):
    uuid: str
    profile: str
    gpu_instance: int
    compute_instance: int


class Card(Struct, frozen=True):
    """A physical card, as either source describes it."""

    index: int
    uuid: str
    model: str
    minor: int | None = None
    pci_address: str | None = None
    utilization_percent: int | None = None
    processes: tuple[Process, ...] = ()
    slices: tuple[Slice, ...] | None = None
    """`None` unless the card is in MIG mode."""
    problem: str | None = None


class GpuScan(Struct, frozen=True):
    cards: tuple[Card, ...] = ()
    warnings: tuple[str, ...] = ()


class Offer(Struct, frozen=True):
    """What can be given to a container: a card, or one slice of it."""

    gpu: Gpu
    card: Card
    processes: tuple[Process, ...]

    def is_busy(self) -> bool:
        """MIG reports no utilization, so there a process is the only sign."""
        percent = self.card.utilization_percent
        return bool(self.processes) if percent is None else percent > 0


async def scan_gpus(proc: Path) -> GpuScan:
    if (proc / "driver/nvidia").exists() and find_spec("pynvml"):
        # In a process of its own, since a call into a stuck driver cannot be interrupted.
        output = await run_tool(sys.executable, "-P", "-m", "treadle.agent.hardware.nvml")
        return msgspec.json.decode(output.checked(), type=GpuScan)
    if not shutil.which("nvidia-smi"):
        return GpuScan()
    output = await run_tool("nvidia-smi", "-q", "-x")
    brief = (await run_tool("nvidia-smi", "-L")).checked() if "<mig_device>" in output.stdout else ""
    return await asyncio.to_thread(output.parsed, lambda xml: parse_nvidia_smi(xml, brief))


def offers_of(card: Card, capabilities: dict[str, tuple[int, int]]) -> list[Offer]:
    """A card in MIG mode offers its slices and never itself."""
    own = () if card.minor is None else ((NVIDIA_MAJOR, card.minor),)
    if not card.slices:
        problem = card.problem or (None if card.slices is None else "it is in MIG mode and has no slices")
        return [Offer(Gpu(card.uuid, card.model, None, problem, card.pci_address, own), card, card.processes)]
    offers = []
    for part in card.slices:
        instance = f"gpu{card.minor}/gi{part.gpu_instance}"
        names = (f"{instance}/access", f"{instance}/ci{part.compute_instance}/access")
        numbers = (*own, *(capabilities[name] for name in names if name in capabilities))
        gpu = Gpu(part.uuid, f"{card.model} MIG {part.profile}", None, card.problem, card.pci_address, numbers)
        here = ((part.gpu_instance, part.compute_instance), (None, None))
        offers.append(
            Offer(gpu, card, tuple(p for p in card.processes if (p.gpu_instance, p.compute_instance) in here))
        )
    return offers


def mig_capabilities(proc: Path) -> dict[str, tuple[int, int]]:
    """The device that guards each MIG instance, by the driver's name for it: `gpu0/gi1/ci0/access`."""
    table = proc / "driver/nvidia-caps/mig-minors"
    major = re.search(r"(?m)^ *(\d+) nvidia-caps$", (proc / "devices").read_text()) if table.exists() else None
    if not major:
        return {}
    return {name: (int(major[1]), int(minor)) for name, minor in re.findall(r"(\S+) (\d+)", table.read_text())}


def parse_nvidia_smi(xml: str, brief: str = "") -> GpuScan:
    """`brief` is the output of `nvidia-smi -L`, which alone has the UUIDs and profiles of MIG slices."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(_PROCESS_NAME.sub(_well_formed, xml.strip()))
    except DefusedXmlException:
        raise InputError("XML entities are not allowed") from None
    except ElementTree.ParseError as error:
        raise InputError(f"it is not the XML of `nvidia-smi -q -x`: {error}") from None
    if root.tag != "nvidia_smi_log":
        raise InputError(f"it is not the XML of `nvidia-smi -q -x`: its root is <{root.tag}>")
    named_slices = _parse_brief(brief)
    cards: dict[str, Card] = {}
    warnings = []
    for index, element in enumerate(root.findall("gpu")):
        card = _card(index, element, named_slices)
        if not card.uuid.startswith("GPU-"):
            warnings.append(f"GPU {index} ({element.get('id')}) is unusable: its UUID reads {card.uuid!r}")
        elif cards.setdefault(card.uuid, card) is not card:
            warnings.append(f"GPU {card.uuid} repeats an earlier card, and is ignored")
    if (attached := _number(root, "attached_gpus") or 0) > (listed := len(root.findall("gpu"))):
        warnings.append(f"nvidia-smi counts {attached} GPUs but describes {listed}")
    return GpuScan(tuple(cards.values()), tuple(warnings))


def _well_formed(name: re.Match[str]) -> str:
    """`nvidia-smi` can print any bytes as a process's name, and one such name would hide every card."""
    return html.escape("".join(letter if letter.isprintable() else " " for letter in html.unescape(name[0][:1000])))


def _parse_brief(brief: str) -> dict[tuple[str, int | None], tuple[str, str]]:
    """Each slice's UUID and profile, by its card's UUID and its index there."""
    slices: dict[tuple[str, int | None], tuple[str, str]] = {}
    card = ""
    for line in lines_of(brief):
        if match := re.fullmatch(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            card = match[1]
        elif match := re.fullmatch(r"MIG (\S+) Device (\d+): \(UUID: (\S+)\)", line):
            slices[card, int(match[2])] = (match[3], match[1])
    return slices


def _card(index: int, gpu: "Element", named_slices: dict[tuple[str, int | None], tuple[str, str]]) -> Card:
    uuid = _text(gpu, "uuid")
    slices = []
    for part in gpu.findall("mig_devices/mig_device"):
        instance, compute = _number(part, "gpu_instance_id") or 0, _number(part, "compute_instance_id") or 0
        gib = math.ceil((_number(part, "fb_memory_usage/total") or 0) / 1024)
        unnamed = (f"MIG-{uuid}/{instance}/{compute}", f"{gib}gb")
        slices.append(Slice(*named_slices.get((uuid, _number(part, "index")), unnamed), instance, compute))
    processes = [
        Process(pid, _text(p, "process_name"), _number(p, "gpu_instance_id"), _number(p, "compute_instance_id"))
        for p in gpu.findall("processes/process_info")
        if _text(p, "type") != "G" and (pid := _number(p, "pid")) is not None
    ]
    return Card(
        index,
        uuid,
        _text(gpu, "product_name"),
        _number(gpu, "minor_number"),
        normal_address(gpu.get("id", "")),
        _number(gpu, "utilization/gpu_util"),
        tuple(processes),
        tuple(slices) if slices or _text(gpu, "mig_mode/current_mig") == "Enabled" else None,
        _problem(gpu),
    )


def _problem(gpu: "Element") -> str | None:
    action = _text(gpu, "gpu_recovery_action")
    if re.search("Reset|Reboot|Drain", action):
        return f"the driver asks for recovery: {action}"
    if _text(gpu, "gpu_reset_status/reset_required") == "Yes":
        return "the driver asks for recovery: Reset"
    if _text(gpu, "remapped_rows/remapped_row_failure") == "Yes":
        return REMAPPING_FAILED
    if _text(gpu, "compute_mode") == "Prohibited":
        return PROHIBITED
    lost = (text for element in gpu.iter() if (text := _text(element, ".")) in ("GPU is lost", "GPU requires reset"))
    return next((f"nvidia-smi says: {text}" for text in lost), None)


def _text(element: "Element", path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _number(element: "Element", path: str) -> int | None:
    """The whole number that starts a value such as `19968 MiB`; `None` for `N/A` and the like."""
    match = re.match(r"\d{1,12}", _text(element, path))
    return int(match[0]) if match else None
