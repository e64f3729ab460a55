"""A program that prints what NVML knows of the GPUs, as the JSON of an `NvidiaListing`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import pynvml  # type: ignore[import-untyped, import-not-found, unused-ignore]

from treadle.agent.hardware.gpu_scan import Card, Process, Slice
from treadle.agent.hardware.nvidia import NvidiaListing, busiest, problem_of
from treadle.agent.hardware.pci import normal_address

_NO_INSTANCE = 0xFFFFFFFF
# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION and its values, for which older bindings have no names.
_RECOVERY_FIELD = 230
_RECOVERY_ACTIONS = {1: "Reset", 2: "Reboot", 3: "Drain P2P", 4: "Drain and Reset", 6: "Bus Reset", 7: "System Reboot"}
_NO_ANSWER = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


def scan() -> NvidiaListing:
    pynvml.nvmlInit()
    cards, warnings, unreadable = [], [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            cards.append(_card(index, pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            warnings.append(f"GPU {index} is unusable: {error}")
            unreadable.append(index)
    return NvidiaListing(tuple(cards), tuple(warnings), tuple(unreadable))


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
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    pci = _optional(pynvml.nvmlDeviceGetPciInfo, handle)
    mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
    return Card(
        index,
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        _optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        None if pci is None else normal_address(pci.busId),
        _utilization(handle),
        _processes(handle),
        _slices(handle) if is_mig else None,
        _problem(handle, mode),
        None if memory is None else memory.total >> 20,
        mode in (pynvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS),
        None if memory is None else memory.used >> 20,
    )


def _utilization(handle: object) -> int | None:
    rates, video = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle), []
    for query in (pynvml.nvmlDeviceGetEncoderUtilization, pynvml.nvmlDeviceGetDecoderUtilization):
        with suppress(pynvml.NVMLError):  # Many cards have no such engine, and that must not cost them their place.
            video.append(query(handle)[0])
    return busiest(None if rates is None else rates.gpu, *video)


def _memory_mib(handle: object) -> int | None:
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.total >> 20)


def _processes(handle: object) -> tuple[Process, ...]:
    """What `nvidia-smi` calls C+G is in two of NVML's lists, and the clients of MPS have a list of their own."""
    drawing = {found.pid for found in _running("Graphics", handle)}
    processes = []
    for found in (*_running("Compute", handle), *_running("MPSCompute", handle)):
        gpu, compute = (None if i == _NO_INSTANCE else i for i in (found.gpuInstanceId, found.computeInstanceId))
        memory_mib = None if found.usedGpuMemory is None else found.usedGpuMemory >> 20
        processes.append(Process(found.pid, _name_of(found.pid), gpu, compute, found.pid in drawing, None, memory_mib))
    return tuple(dict.fromkeys(processes))


def _running(kind: str, handle: object) -> Any:
    """Version 3 came with driver 510, and cards such as the K80 stop at 470."""
    for version in (3, 2):
        found = _optional(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{version}"), handle)
        if found is not None:
            return found
    return ()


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
            _memory_mib(handle),
        )
        for handle in handles
        if handle is not None
    )


def _problem(handle: object, compute_mode: int | None) -> str | None:
    *_, remap_pending, remap_failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (False, False)
    since_reset = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    return problem_of(
        recovery=_recovery(handle),
        remap_failed=bool(remap_failed),
        repair_pending=bool(remap_pending or _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)),
        uncorrectable=_optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *since_reset) or 0,
        prohibited=compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
    )


def _recovery(handle: object) -> str | None:
    try:
        [field] = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_FIELD])
    except pynvml.NVMLError as error:
        if error.value in (*_NO_ANSWER, pynvml.NVML_ERROR_INVALID_ARGUMENT):  # The driver is older than the field.
            return None
        raise
    return _RECOVERY_ACTIONS.get(field.value.uiVal) if field.nvmlReturn == pynvml.NVML_SUCCESS else None


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(msgspec.json.encode(scan()))
    except pynvml.NVMLError as failure:
        sys.exit(f"NVML: {failure}")
