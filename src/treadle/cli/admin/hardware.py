"""`treadle hardware`: what an agent finds, on this machine or in saved listings."""

import asyncio
from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import asdict

from treadle.agent.hardware.amd import parse_xbutil
from treadle.agent.hardware.declared import parse_declared, without_duplicates
from treadle.agent.hardware.finders import NumaFinder, combined
from treadle.agent.hardware.fpga_finder import FpgaFinder
from treadle.agent.hardware.gpu_finder import GpuFinder
from treadle.agent.hardware.gpu_scan import Offer
from treadle.agent.hardware.intel import parse_aocl
from treadle.agent.hardware.numa import format_ids, parse_numactl, read_sysfs
from treadle.agent.hardware.nvidia import offers_of, parse_nvidia_smi
from treadle.agent.hardware.tools import read_listing
from treadle.agent.hardware.vendors import load_vendors
from treadle.cli.options import FILE
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.client.console import note
from treadle.config.settings.schema import HardwareSettings
from treadle.model.errors import InputError
from treadle.model.hardware import Fpga, Gpu, Hardware, NumaNode
from treadle.model.units import format_memory
from treadle.topology.numa import home_memory, usable_memory

PROC = Path("/proc")


@click.command()
@click.option("--sysfs", type=FILE, metavar="DIR", help="A copy of /sys.")
@click.option("--numactl", type=FILE, metavar="FILE", help="The output of `numactl --hardware`.")
@click.option("--aocl", type=FILE, metavar="FILE", help="The output of `aocl diagnose`.")
@click.option("--xbutil", type=FILE, metavar="FILE", help="The output of `xbutil examine` or `xrt-smi examine`.")
@click.option("--nvidia-smi", type=FILE, metavar="FILE", help="The output of `nvidia-smi -q -x`.")
@click.option("--fpgas", metavar="SPEC", help="Declared cards: acl0/243:0,acl1/244:1.")
@json_option
def hardware(
    sysfs: Path | None,
    numactl: Path | None,
    aocl: Path | None,
    xbutil: Path | None,
    nvidia_smi: Path | None,
    fpgas: str | None,
    as_json: bool,
) -> None:
    """Show this machine's NUMA nodes, GPUs and FPGAs, or only those in the listings given.

    Example: treadle hardware --json
    """
    if sysfs and numactl:
        raise InputError("--sysfs and --numactl both list the NUMA nodes; give one")
    listings = ((numactl, parse_numactl), (aocl, parse_aocl), (xbutil, parse_xbutil))
    parts = [read_listing(path, parse) for path, parse in listings if path]
    offers: list[Offer] = []
    if sysfs:
        parts.append(_read_saved_sysfs(sysfs))
    if fpgas is not None:
        parts.append(parse_declared(fpgas, load_vendors()))
    if nvidia_smi:
        scan = read_listing(nvidia_smi, parse_nvidia_smi)
        offers = [offer for card in scan.cards for offer in offers_of(card, {})]
        parts.append(Hardware(gpus=tuple(offer.gpu for offer in offers), warnings=scan.warnings))
    if not parts:
        parts, offers = asyncio.run(_scan_this_machine())
    processes = {offer.gpu.uuid: [str(process) for process in offer.processes] for offer in offers}
    (_print_json if as_json else _print_tables)(without_duplicates(combined(parts)), processes)


def _read_saved_sysfs(directory: Path) -> Hardware:
    found = read_sysfs(directory / "sys" if (directory / "sys/devices").is_dir() else directory)
    if not found.numa:
        raise InputError(f"{directory} has no NUMA node under devices/system/node; it should be a copy of /sys")
    return found


async def _scan_this_machine() -> tuple[list[Hardware], list[Offer]]:
    settings, sysfs, proc = HardwareSettings(), Path("/sys"), PROC
    gpu_finder = GpuFinder(settings, sysfs, proc, Path("/dev"))
    vendors = {name: vendor for name, vendor in load_vendors().items() if vendor.is_installed()}
    held = [f"{name}/any" for name in vendors] if vendors and _a_task_has_fpgas(proc) else []
    # Only an agent can tell its containers' processes, so here all are shown and none withholds a card.
    cards = await asyncio.gather(gpu_finder.scan(lambda pid: True), FpgaFinder(settings, vendors, sysfs, {}).scan(held))
    return [NumaFinder(settings, sysfs, proc).scan(), *cards], gpu_finder.offers


def _a_task_has_fpgas(proc: Path) -> bool:
    """Other users' tasks are seen only by root."""
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            if b"\0TREADLE_FPGAS=" in b"\0" + (process / "environ").read_bytes():
                return True
    return False


def _print_json(found: Hardware, processes: dict[str, list[str]]) -> None:
    usable = usable_memory(found.numa)
    print_json(
        {
            "numa": [asdict(node) | {"usable_memory_mib": usable[node.id]} for node in found.numa],
            "fpgas": [asdict(card) | {"key": card.key, "healthy": not card.problem} for card in found.fpgas],
            "gpus": [
                asdict(gpu) | {"healthy": not gpu.problem, "processes": processes[gpu.uuid]} for gpu in found.gpus
            ],
            "warnings": found.warnings,
        }
    )


def _print_tables(found: Hardware, processes: dict[str, list[str]]) -> None:
    tables = [
        (("NUMA", "CPUS", "MEMORY", "DISTANCES", "NOTE"), [_numa_row(node, found) for node in found.numa]),
        (
            ("GPU", "MODEL", "MEMORY", "PCI", "NUMA", "STATE"),
            [_gpu_row(gpu, processes[gpu.uuid]) for gpu in found.gpus],
        ),
        (
            ("FPGA", "TYPE", "NAME", "DEVICE", "PCI", "NUMA", "TEMP", "POWER", "STATE"),
            [_fpga_row(card) for card in found.fpgas],
        ),
    ]
    shown = [(headings, rows) for headings, rows in tables if rows]
    for number, (headings, rows) in enumerate(shown):
        if number:
            click.echo()
        print_table(headings, rows)
    if not shown:
        click.echo("No NUMA nodes, GPUs or FPGAs.")
    for warning in found.warnings:
        note(warning)


def _numa_row(node: NumaNode, found: Hardware) -> tuple[object, ...]:
    remark = ""
    if node.cpus and not node.memory_mib:
        remark = f"takes memory from {format_ids(home_memory(node, found.numa)) or 'nowhere'}"
    elif node.memory_mib and not usable_memory(found.numa)[node.id]:
        remark = "not handed out: no CPU has it as its nearest memory"
    distances = " ".join(str(node.distances[other.id]) for other in found.numa if other.id in node.distances)
    return (node.id, format_ids(node.cpus) or None, format_memory(node.memory_mib), distances or None, remark)


def _gpu_row(gpu: Gpu, processes: list[str]) -> tuple[object, ...]:
    state = f"in use by {', '.join(processes)}" if processes else "ok"
    state = f"unusable: {gpu.problem}" if gpu.problem else state
    memory = gpu.memory_mib and format_memory(gpu.memory_mib)
    return (gpu.uuid, gpu.model, memory, gpu.pci_address, gpu.numa_node, state)


def _fpga_row(card: Fpga) -> tuple[object, ...]:
    return (
        card.alias,
        card.type,
        card.name or None,
        None if card.major is None else f"{card.major}:{card.minor}",
        card.pci_address,
        card.numa_node,
        None if card.temperature_c is None else f"{card.temperature_c:.0f} C",
        None if card.power_w is None else f"{card.power_w:.0f} W",
        f"unusable: {card.problem}" if card.problem else "ok",
    )
