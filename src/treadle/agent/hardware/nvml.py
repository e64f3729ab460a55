"""A program that prints what NVML knows of the GPUs, as the JSON of a `GpuScan`."""

import sys
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml  # type: ignore[import-untyped, import-not-found, unused-ignore]

from treadle.agent.hardware.nvidia import PROHIBITED, REMAPPING_FAILED, Card, GpuScan, Process, Slice
from treadle.agent.hardware.pci import normal_address

_NO_INSTANCE = 0xFFFFFFFF
_NO_ANSWER = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


def scan() -> GpuScan:
    pynvml.nvmlInit()
    cards, warnings = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            cards.append(_card(index, pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            warnings.append(f"GPU {index} is unusable: {error}")
    return GpuScan(tuple(cards), tuple(warnings))


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """`None` where the card or the driver is too old to answer. A fault is still raised."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NO_ANSWER:
            return None
        raise


def _card(index: int, handle: object) -> Card:
    mig_mode = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    is_mig = mig_mode is not None and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    utilization = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    pci = _optional(pynvml.nvmlDeviceGetPciInfo, handle)
    return Card(
        index,
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        _optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        None if pci is None else normal_address(pci.busId),
        None if utilization is None else utilization.gpu,
        tuple(map(_process, _computing(handle))),
        _slices(handle) if is_mig else None,
        _problem(handle),
    )


def _computing(handle: object) -> Any:
    """Version 3 came with driver 510, and cards such as the K80 stop at 470."""
    found = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if found is None:
        found = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses_v2, handle)
    return found or ()


def _process(found: Any) -> Process:
    instances = [None if i == _NO_INSTANCE else i for i in (found.gpuInstanceId, found.computeInstanceId)]
    return Process(found.pid, _name_of(found.pid), *instances)


def _name_of(pid: int) -> str:
    """A process may call itself anything, and that must not cost its card or the scan."""
    try:
        return str(pynvml.nvmlSystemGetProcessName(pid))
    except (pynvml.NVMLError, UnicodeDecodeError):
        return ""


def _slices(card: object) -> tuple[Slice, ...]:
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
    handles = [_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places]
    return tuple(
        Slice(
            pynvml.nvmlDeviceGetUUID(handle),
            pynvml.nvmlDeviceGetName(handle).rpartition("MIG ")[2],
            pynvml.nvmlDeviceGetGpuInstanceId(handle),
            pynvml.nvmlDeviceGetComputeInstanceId(handle),
        )
        for handle in handles
        if handle is not None
    )


def _problem(handle: object) -> str | None:
    *_, remapping_failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (False,)
    if remapping_failed:
        return REMAPPING_FAILED
    mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
    return PROHIBITED if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else None


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(msgspec.json.encode(scan()))
    except pynvml.NVMLError as failure:
        sys.exit(f"NVML: {failure}")
