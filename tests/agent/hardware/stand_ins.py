"""Stands in for `aocl`, `xbutil`, `xrt-smi` and `nvidia-smi`: run as `stand_ins.py FOLDER PROGRAM ARGUMENT...`.

The cards are in FOLDER/state.json. Each programming is added to FOLDER/programmed, and each `aocl diagnose` to
FOLDER/diagnosed. A task has an Intel card open while FOLDER/NAME.open exists.
"""

import json
import os
import signal
import sys
from pathlib import Path


def aocl_listing(cards):
    """Like the real tool, it numbers the cards that it finds, so aliases shift when one is missing."""
    rule = "-" * 68
    return "".join(
        f"{rule}\nDevice Name:\nacl{number}\n\nVendor: Intel Corp\n\n"
        "Physical Dev Name   Status            Information\n\n"
        f"{card['name']:20}{card.get('status', 'Passed'):18}Test Platform ({card['name']})\n\n"
        f"DIAGNOSTIC_PASSED\n{rule}\n"
        for number, card in enumerate(cards)
    )


def xrt_listing(cards):
    rows = [f"[{c['name']}]  :  test_shell  0x1  user(inst={c['minor']})  {c.get('ready', 'Yes')}\n" for c in cards]
    return "Devices present\nBDF  :  Shell  Platform UUID  Device ID  Device Ready*\n" + "".join(rows)


def gpu_xml(uuid, minor=0, *, processes=(), slices=(), busy=0, more=""):
    """`processes` are (pid, type, name, GPU instance), and `slices` are GPU instances."""
    parts = "".join(
        f"<mig_device><index>{index}</index><gpu_instance_id>{instance}</gpu_instance_id>"
        "<compute_instance_id>0</compute_instance_id><fb_memory_usage><total>9728 MiB</total></fb_memory_usage>"
        "</mig_device>"
        for index, instance in enumerate(slices)
    )
    running = "".join(
        f"<process_info><gpu_instance_id>{instance or 'N/A'}</gpu_instance_id>"
        f"<compute_instance_id>{0 if instance else 'N/A'}</compute_instance_id>"
        f"<pid>{pid}</pid><type>{kind}</type><process_name>{name}</process_name>"
        "<used_memory>2048 MiB</used_memory></process_info>"
        for pid, kind, name, instance in processes
    )
    return (
        f'<gpu id="00000000:{0xA0 + minor:02X}:00.0"><product_name>NVIDIA A100</product_name><uuid>{uuid}</uuid>'
        f"<minor_number>{minor}</minor_number><mig_devices>{parts}</mig_devices><processes>{running}</processes>"
        "<fb_memory_usage><total>40960 MiB</total></fb_memory_usage>"
        f"<utilization><gpu_util>{'N/A' if slices else f'{busy} %'}</gpu_util></utilization>{more}</gpu>"
    )


def smi_xml(*gpus):
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>{"".join(gpus)}</nvidia_smi_log>\n'


def diagnose(folder, cards):
    """The real tool opens and resets every card, and calls one that it cannot open Uninitialized."""
    with (folder / "diagnosed").open("a") as log:
        log.write(".")
    if (folder / "gate").exists():
        (folder / "gate").read_text()  # A named pipe, with which a test holds the tool up.
    busy = {"status": "Uninitialized"}
    print(aocl_listing([card | busy if (folder / f"{card['name']}.open").exists() else card for card in cards]))


def program(folder, state, name, bitstream):
    if state.get("programming") == "fails":
        sys.exit("Error: the bitstream is for another board")
    if state.get("programming") == "hangs":
        hang(folder)
    with (folder / "programmed").open("a") as log:
        print(name, Path(bitstream).read_text(), file=log)


def hang(folder):
    (folder / "pid").write_text(str(os.getpid()))
    (folder / "pid").rename(folder / "hung")
    signal.pause()


def main(folder, tool, *arguments):
    state = json.loads((folder / "state.json").read_text())
    if state.get("broken") == tool:
        sys.exit("the driver is not loaded")
    if state.get("hung") == tool:
        hang(folder)
    match (tool, *arguments):
        case ("aocl", "diagnose"):
            diagnose(folder, state["intel"])
        case ("aocl", "program", alias, bitstream):
            program(folder, state, state["intel"][int(alias.removeprefix("acl"))]["name"], bitstream)
        case ("xbutil" | "xrt-smi", "examine"):
            print(xrt_listing(state["amd"]))
        case ("xbutil" | "xrt-smi", "program", "--device", address, "--user", bitstream):
            program(folder, state, address, bitstream)
        case ("nvidia-smi", "-q", "-x"):
            print(smi_xml(*state["gpus"]))
            if "gpus_next" in state:
                (folder / "state.json").write_text(json.dumps(state | {"gpus": state["gpus_next"]}))
        case ("nvidia-smi", "-L"):
            print(state.get("brief", ""))
        case _:
            sys.exit(f"{tool}: unknown arguments {arguments}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
