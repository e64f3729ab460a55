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
from msgspec.structs import replace

from treadle.agent.hardware.gpu_scan import Card, GpuScan, Offer, Process, Slice
from treadle.agent.hardware.pci import normal_address
from treadle.agent.hardware.tools import lines_of, run_tool
from treadle.agent.hardware.xids import XidLog
from treadle.model.errors import InputError
from treadle.model.hardware import Gpu

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

NVIDIA_MAJOR = 195
_MPS_SERVER = "nvidia-cuda-mps-server"
_PROCESS_NAME = re.compile(r"(?<=<process_name>)(?:(?!</?process_name>).)*+(?=</process_name>)", re.DOTALL)


class NvidiaListing(Struct, frozen=True):
    cards: tuple[Card, ...] = ()
    warnings: tuple[str, ...] = ()
    unreadable: tuple[int, ...] = ()


def problem_of(
    *, recovery: str | None, remap_failed: bool, repair_pending: bool, uncorrectable: int, prohibited: bool
) -> str | None:
    """The one verdict on what NVML or `nvidia-smi` says. Errors count since the last reset, as in DCGM."""
    if recovery:
        return f"the driver asks for recovery: {recovery}"
    if remap_failed:
        return "it has memory faults that row remapping could not repair"
    if repair_pending:
        return "it needs a reset to remap or retire faulty memory"
    if uncorrectable:
        return f"it has had uncorrectable ECC errors ({uncorrectable}) since its last reset"
    return "its compute mode is Prohibited" if prohibited else None


def busiest(kernels: int | None, *video: int | None) -> int | None:
    """A card that only encodes or decodes video runs no kernel, and is not idle."""
    return None if kernels is None else max([kernels, *filter(None, video)])


class NvidiaScanner:
    def __init__(self, proc: Path, dev: Path) -> None:
        self._proc = proc
        self._driver = proc / "driver/nvidia"
        self._xids = XidLog(dev / "kmsg")

    async def scan(self) -> GpuScan:
        listing = await self._list()
        if not listing.cards:
            return GpuScan((), listing.warnings, listing.unreadable)
        return await asyncio.to_thread(self._completed, listing)

    async def _list(self) -> NvidiaListing:
        if self._driver.exists() and find_spec("pynvml"):
            # In a process of its own, since a call into a stuck driver cannot be interrupted.
            output = await run_tool(sys.executable, "-P", "-m", "treadle.agent.hardware.nvml")
            return msgspec.json.decode(output.checked(), type=NvidiaListing)
        if not shutil.which("nvidia-smi"):
            return NvidiaListing()
        output = await run_tool("nvidia-smi", "-q", "-x")
        brief = (await run_tool("nvidia-smi", "-L")).checked() if "<mig_device>" in output.stdout else ""
        return await asyncio.to_thread(output.parsed, lambda xml: parse_nvidia_smi(xml, brief))

    def _completed(self, listing: NvidiaListing) -> GpuScan:
        """With what only the kernel tells."""
        warnings = listing.warnings
        try:
            if self._driver.exists():
                self._xids.read()
        except OSError as error:
            warnings += (f"Xid errors of GPUs go unseen, as the kernel's log cannot be read: {error.strerror}",)
        capabilities = mig_capabilities(self._proc) if any(card.slices for card in listing.cards) else {}
        offers = []
        for card in listing.cards:
            judged = replace(card, problem=card.problem or self._xids.problem(card.pci_address))
            memory_node = self._memory_node(card)
            offers += [replace(offer, memory_node=memory_node) for offer in offers_of(judged, capabilities)]
        return GpuScan(tuple(offers), warnings, listing.unreadable)

    def _memory_node(self, card: Card) -> int | None:
        try:
            node = re.search(r"Node:\s*(\d+)", (self._driver / f"gpus/{card.pci_address}/numa_status").read_text())
        except OSError:
            return None
        return int(node[1]) if node else None


def offers_of(card: Card, capabilities: dict[str, tuple[int, int]]) -> list[Offer]:
    """A card in MIG mode offers its slices and never itself."""
    own = () if card.minor is None else ((NVIDIA_MAJOR, card.minor),)
    whole = Gpu(card.uuid, card.model, None, card.problem, card.pci_address, own, card.memory_mib)
    # The MPS server only serves others. A browser takes little, but an exclusive card has room for one process.
    processes = tuple(p for p in card.processes if _MPS_SERVER not in p.name and (card.exclusive or not p.draws))
    if not card.slices:
        problem = card.problem or (None if card.slices is None else "it is in MIG mode and has no slices")
        return [Offer(replace(whole, problem=problem, exclusive=card.exclusive), card, processes)]
    offers = []
    for part in card.slices:
        instance = f"gpu{card.minor}/gi{part.gpu_instance}"
        names = (f"{instance}/access", f"{instance}/ci{part.compute_instance}/access")
        gpu = replace(
            whole,
            uuid=part.uuid,
            model=f"{card.model} MIG {part.profile}",
            device_numbers=(*own, *(capabilities[name] for name in names if name in capabilities)),
            memory_mib=part.memory_mib,
            exclusive=card.exclusive,
        )
        here = ((part.gpu_instance, part.compute_instance), (None, None))
        offers.append(Offer(gpu, card, tuple(p for p in processes if (p.gpu_instance, p.compute_instance) in here)))
    return offers


def mig_capabilities(proc: Path) -> dict[str, tuple[int, int]]:
    """The device that guards each MIG instance, by the driver's name for it: `gpu0/gi1/ci0/access`."""
    table = proc / "driver/nvidia-caps/mig-minors"
    major = re.search(r"(?m)^ *(\d+) nvidia-caps$", (proc / "devices").read_text()) if table.exists() else None
    if not major:
        return {}
    return {name: (int(major[1]), int(minor)) for name, minor in re.findall(r"(\S+) (\d+)", table.read_text())}


def parse_nvidia_smi(xml: str, brief: str = "") -> NvidiaListing:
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
    unreadable = set(range(len(root.findall("gpu")))) - {card.index for card in cards.values()}
    return NvidiaListing(tuple(cards.values()), tuple(warnings), tuple(sorted(unreadable)))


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
        memory_mib = _number(part, "fb_memory_usage/total")
        gib = math.ceil((memory_mib or 0) / 1024)
        unnamed = (f"MIG-{uuid}/{instance}/{compute}", f"{gib}gb")
        slices.append(Slice(*named_slices.get((uuid, _number(part, "index")), unnamed), instance, compute, memory_mib))
    processes = [
        Process(
            pid,
            _text(p, "process_name"),
            _number(p, "gpu_instance_id"),
            _number(p, "compute_instance_id"),
            draws="G" in kind,
            memory_mib=_number(p, "used_memory"),
        )
        for p in gpu.findall("processes/process_info")
        if (kind := _text(p, "type")) != "G" and (pid := _number(p, "pid")) is not None
    ]
    return Card(
        index,
        uuid,
        _text(gpu, "product_name"),
        _number(gpu, "minor_number"),
        normal_address(gpu.get("id", "")),
        busiest(*(_number(gpu, f"utilization/{engine}_util") for engine in ("gpu", "encoder", "decoder"))),
        tuple(processes),
        tuple(slices) if slices or _text(gpu, "mig_mode/current_mig") == "Enabled" else None,
        _problem(gpu),
        _number(gpu, "fb_memory_usage/total"),
        _text(gpu, "compute_mode").startswith("Exclusive"),
        _number(gpu, "fb_memory_usage/used"),
    )


def _problem(gpu: "Element") -> str | None:
    def says_yes(*paths: str) -> bool:
        return any(_text(gpu, path) == "Yes" for path in paths)

    recovery = _text(gpu, "gpu_recovery_action")
    if not re.search("Reset|Reboot|Drain", recovery):
        must_reset = says_yes("gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended")
        recovery = "Reset" if must_reset else ""
    # Cards before Turing give a total. Later ones count SRAM and DRAM apart, under names that vary with the driver.
    counts = [count for count in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in count.tag]
    counts += gpu.findall("ecc_errors/volatile/double_bit/total")
    lost = (text for element in gpu.iter() if (text := _text(element, ".")) in ("GPU is lost", "GPU requires reset"))
    return problem_of(
        recovery=recovery,
        remap_failed=says_yes("remapped_rows/remapped_row_failure"),
        repair_pending=says_yes(
            "remapped_rows/remapped_row_pending", "retired_pages/pending_retirement", "retired_pages/pending_blacklist"
        ),
        uncorrectable=sum(_number(count, ".") or 0 for count in counts),
        prohibited=_text(gpu, "compute_mode") == "Prohibited",
    ) or next((f"nvidia-smi says: {text}" for text in lost), None)


def _text(element: "Element", path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _number(element: "Element", path: str) -> int | None:
    """The whole number that starts a value such as `19968 MiB`; `None` for `N/A` and the like."""
    match = re.match(r"\d{1,12}", _text(element, path))
    return int(match[0]) if match else None
