"""Intel (Altera) cards, through `aocl`."""

import os
import re
import shutil
import stat
from pathlib import Path

from msgspec.structs import replace

from treadle.agent.hardware.tools import lines_of, run_tool
from treadle.model.errors import InputError
from treadle.model.hardware import Fpga, Hardware

TYPE = "intel"
_ALIAS = re.compile(r"(?:-+ ?|Device Name: ?)?(acl\d+)(?: ?-+)?")
_TABLE_HEAD = re.compile(r"Phys(?:ical)? Dev Name Status")
# A long name runs into its status: "aclnalla_pcie0Passed".
_ROW = re.compile(r"(\S+?) ?(Passed|Failed|Uninitialized)\b ?(.*)|(\S+) (\S+) ?(.*)")
_SDK_ROOTS = ("INTELFPGAOCLSDKROOT", "ALTERAOCLSDKROOT")


class IntelVendor:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs

    def is_installed(self) -> bool:
        return _aocl() is not None

    async def discover(self) -> Hardware:
        found = (await run_tool(_aocl() or "aocl", "diagnose")).parsed(parse_aocl)
        return replace(found, fpgas=tuple(map(self._with_device_number, found.fpgas)))

    async def program(self, card: Fpga, bitstream: Path) -> None:
        (await run_tool(_aocl() or "aocl", "program", card.alias, bitstream)).checked()

    def _with_device_number(self, card: Fpga) -> Fpga:
        """The older drivers name a device file after the card; OPAE ends the name with its port's number, in hex."""
        file = Path("/dev", card.name)
        if file.exists() and stat.S_ISCHR((found := file.stat()).st_mode):
            return replace(card, major=os.major(found.st_rdev), minor=os.minor(found.st_rdev))
        if object_id := re.search(r"_([0-9a-f]{1,3})([0-9a-f]{5})$", card.name):
            major, minor = int(object_id[1], 16), int(object_id[2], 16)
            if "-port." in (self._sysfs / f"dev/char/{major}:{minor}").resolve().name:
                return replace(card, major=major, minor=minor)
        return card


def _aocl() -> str | None:
    sdks = [f"{os.environ[root]}/bin" for root in _SDK_ROOTS if root in os.environ]
    return shutil.which("aocl", path=os.pathsep.join([*os.get_exec_path(), *sdks]))


def parse_aocl(listing: str) -> Hardware:
    """The output of `aocl diagnose` or `aocl list-devices`, from SDK 17 to oneAPI."""
    lines = [line for line in lines_of(listing) if line]
    preamble: list[str] = []
    sections: list[tuple[str, list[str]]] = []
    for line in lines:
        if alias := _ALIAS.fullmatch(line):
            sections.append((alias[1], []))
        else:
            (sections[-1][1] if sections else preamble).append(line)
    cards = [_card(alias, section) for alias, section in sections] or _soc_board(lines)
    if not cards and not re.search(r"DIAGNOSTIC_|ICD (System )?[Dd]iagnostics|aocl diagnose|No devices", listing):
        raise InputError("it lists no card; is it the output of `aocl diagnose`?")
    warnings = [f"aocl: {line[:200]}" for line in preamble if re.match(r"(?i)error|ICD diagnostics FAILED", line)]
    return Hardware(fpgas=tuple(cards), warnings=(*warnings, *([] if cards else ["aocl lists no card"])))


def _card(alias: str, lines: list[str]) -> Fpga:
    below_head = (lines[number + 1 :] for number, line in enumerate(lines) if _TABLE_HEAD.match(line))
    table = next(below_head, [])
    row = _ROW.fullmatch(table[0]) if table else None
    if row is None:
        return Fpga(TYPE, alias, problem="aocl gives no status for it")
    name, status, first = (part for part in row.groups() if part is not None)
    text = " ".join([first, *table[1:]])
    information = re.split(r"(?:ASP )?DIAGNOSTIC_|-----", text)[0].strip()
    # DIAGNOSTIC_PASSED is printed for unusable cards too, so the status decides.
    problem = None if status == "Passed" else f"{status}: {information[:300]}"
    return Fpga(
        TYPE,
        alias,
        name,
        pci_address=_pci_address(information),
        problem=problem or _failed(text),
        fixed_id=name,
        temperature_c=_reading("FPGA temperature", information),
        power_w=_reading("Total Card Power Usage", information),
    )


def _soc_board(lines: list[str]) -> list[Fpga]:
    """A system on a chip has one FPGA, and its listing has no alias and no table."""
    text = "\n".join(lines)
    board = re.search(r"(?m)^Board name: (\S+)", text)
    if not board:
        return []
    problem = None if "DIAGNOSTIC_PASSED" in text else _failed(text) or "aocl gives no verdict on it"
    return [Fpga(TYPE, "acl0", board[1], problem=problem)]


def _failed(text: str) -> str | None:
    return "aocl says DIAGNOSTIC_FAILED" if "DIAGNOSTIC_FAILED" in text else None


def _pci_address(information: str) -> str | None:
    """Some board packages print the bus in decimal and some in hex, so `PCIe 29:00.0` is left for sysfs to settle."""
    match = re.search(
        r"(bus:slot\.func =|PCIe) ([0-9a-fA-F]{1,2}|1\d\d|2[0-5]\d):([0-9a-fA-F]{2})\.0?([0-7])", information
    )
    if not match:
        return None
    label, bus, slot, function = match.groups()
    if label == "PCIe" and bus.isdigit() and 10 <= int(bus) < 100:
        return None
    return f"0000:{int(bus, 10 if len(bus) == 3 else 16):02x}:{slot.lower()}.{function}"


def _reading(label: str, information: str) -> float | None:
    match = re.search(rf"{label} = (-?\d{{1,6}}(?:\.\d+)?) ", information)
    return float(match[1]) if match else None
