"""Launches with cards, through the real vendor adapters and stand-ins for the vendors' programs."""

import hashlib
import json
import os
import shlex
import sys

import pytest

from tests.agent.hardware import stand_ins
from tests.agent.rig import eventually, is_running, needs_root
from treadle.model.containers import Cause
from treadle.model.hardware import Assignment
from treadle.model.job_spec import Bitstream
from treadle.protocol.agent import Ended, HardwareChanged, Heartbeat

FIRST, SECOND = Assignment(fpgas=("intel/first",)), Assignment(fpgas=("intel/second",))


class Cards:
    def __init__(self, rig):
        self.rig = rig
        self.folder = rig.root / "vendor"
        self.folder.mkdir()
        self.state = {"intel": [{"name": "first"}, {"name": "second"}], "gpus": []}
        self.set()

    def set(self, **state):
        self.state |= state
        (self.folder / "next").write_text(json.dumps(self.state))
        (self.folder / "next").replace(self.folder / "state.json")

    def start(self, tool="aocl", **options):
        command = shlex.join([sys.executable, "-IS", stand_ins.__file__, str(self.folder), tool])
        (self.folder / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self.folder / tool).chmod(0o755)
        return self.rig.start(prefix=["env", f"PATH={self.folder}"], **options)

    def bitstream(self, design):
        (self.rig.work / f"{design}.aocx").write_text(design)
        return Bitstream(f"{design}.aocx", hashlib.sha256(design.encode()).hexdigest())

    def programmed(self):
        log = self.folder / "programmed"
        return log.read_text().splitlines() if log.exists() else []

    def known_at(self, launch):
        """The cards' contents as the manager knew them when it heard that the launch had ended."""
        self.rig.outcome(launch)
        hardware = self.rig.hellos[-1].node.hardware
        for message in self.rig.received:
            if isinstance(message, HardwareChanged):
                hardware = message.hardware
            if isinstance(message, Ended) and message.container == launch.container:
                break
        return [card.ip_id for card in hardware.fpgas]


@pytest.fixture
def cards(rig):
    return Cards(rig)


def test_the_manager_learns_what_a_card_holds_before_it_is_free(rig, cards):
    cards.start()
    gzip = cards.bitstream("gzip")
    assert cards.known_at(rig.launch("true", assignment=FIRST, bitstream=gzip)) == ["gzip.aocx", None]
    assert rig.output("echo $TREADLE_FPGAS", assignment=FIRST, bitstream=gzip) == "acl0\n"
    named = rig.launch("true", assignment=SECOND, bitstream=gzip, env={"REQUESTED_FPGA_IP_ID": "zip"})
    assert cards.known_at(named) == ["gzip.aocx", "zip"]
    assert cards.programmed() == ["first gzip", "second gzip"]
    assert cards.known_at(rig.launch("true", assignment=FIRST)) == [None, "zip"]
    cards.set(programming="fails")
    failed = rig.launch("touch ran", assignment=SECOND, bitstream=cards.bitstream("fft"))
    assert cards.known_at(failed) == [None, None]
    assert rig.outcome(failed).cause == Cause.LAUNCH_FAILED and "another board" in rig.log(failed, "stderr")
    assert not (rig.work / "ran").exists() and not list(rig.directory.glob("bitstreams/*"))


def test_a_bitstream_that_changed_or_went_is_not_loaded(rig, cards):
    cards.start()
    gzip = cards.bitstream("gzip")
    (rig.work / gzip.path).write_text("something else")
    assert "has changed since" in rig.run("true", assignment=FIRST, bitstream=gzip).message
    (rig.work / gzip.path).unlink()
    assert "No such file" in rig.run("true", assignment=FIRST, bitstream=gzip).message
    os.mkfifo(rig.work / gzip.path)
    endless = rig.launch("true", assignment=FIRST, bitstream=gzip)
    eventually(lambda: list(rig.directory.glob("bitstreams/*/*")))
    rig.stop(endless)
    assert rig.outcome(endless).cause == Cause.CANCELLED
    assert cards.programmed() == []


@needs_root
def test_a_bitstream_is_read_as_its_user(rig, cards):
    cards.start()
    gzip = cards.bitstream("gzip")
    (rig.work / gzip.path).chmod(0o640)
    assert "as nobody: Permission denied" in rig.run("true", user="nobody", assignment=FIRST, bitstream=gzip).message
    (rig.work / gzip.path).chmod(0o644)
    assert rig.run("true", user="nobody", assignment=FIRST, bitstream=gzip).exit_code == 0


def test_a_task_that_is_being_prepared_is_listed_and_can_be_stopped(rig, cards):
    cards.set(programming="hangs")
    cards.start()
    launch = rig.launch("touch ran", assignment=FIRST, bitstream=cards.bitstream("gzip"))
    eventually((cards.folder / "hung").exists)
    rig.control.hang_up()
    assert eventually(lambda: rig.hellos[1:])[0].containers == [launch.container]
    rig.stop(launch)
    assert (rig.outcome(launch).cause, rig.outcome(launch).exit_code) == (Cause.CANCELLED, None)
    assert not is_running(int((cards.folder / "hung").read_text()))
    assert not (rig.work / "ran").exists()


def test_running_tasks_keep_their_cards_over_a_restart(rig, cards):
    cards.set(amd=[{"name": f"0000:0{n}:00.1", "minor": 200 + n} for n in (1, 2)])
    first, second = (Assignment(fpgas=(f"amd/0000:0{n}:00.1",)) for n in (1, 2))
    cards.start("xrt-smi")
    holder, _ = (rig.launch("echo $$ >> pids; exec sleep 600", assignment=card) for card in (first, second))
    pids = rig.pids("pids", 2)
    rig.end_agent()
    cards.set(amd=cards.state["amd"][:1])
    (warning,) = (text for text in cards.start("xrt-smi").node.hardware.warnings if "runs on" in text)
    assert warning.startswith("job j2: container c2 runs on, but its card amd/0000:02:00.1 is gone")
    assert "container c2 runs on, but its card amd/0000:02:00.1 is gone" in rig.errors() and "c1" not in rig.errors()
    refused = rig.run("true", assignment=first)
    assert refused.cause == Cause.LAUNCH_FAILED and "still held by container c1" in refused.message
    assert all(map(is_running, pids))
    rig.stop(holder)
    rig.outcome(holder)
    assert rig.run("true", assignment=first).exit_code == 0


def test_a_card_that_its_task_has_open_keeps_its_bitstream_over_the_scan_of_a_new_agent(rig, cards):
    cards.start()
    holder = rig.launch("echo $$ >> pids; exec sleep 600", assignment=FIRST, bitstream=cards.bitstream("gzip"))
    rig.pids("pids")
    (cards.folder / "first.open").touch()
    rig.end_agent()
    diagnosed = (cards.folder / "diagnosed").read_text()
    found = cards.start().node.hardware.fpgas
    assert [(card.problem, card.ip_id) for card in found] == [(None, "gzip.aocx"), (None, None)]
    assert (cards.folder / "diagnosed").read_text() == diagnosed
    rig.stop(holder)
    assert cards.known_at(holder) == ["gzip.aocx", None]


def test_gpus_in_use_by_tasks_are_told_from_those_that_strangers_use(rig, cards):
    def use(**processes):
        cards.set(
            gpus=[
                stand_ins.gpu_xml(
                    f"GPU-{name}", minor, processes=[(pid, "C", "python", None)] * bool(pid), busy=90 * bool(pid)
                )
                for minor, (name, pid) in enumerate(processes.items())
            ]
        )

    def latest(kind):
        return next((message for message in reversed(rig.received) if isinstance(message, kind)), None)

    use(a=None, b=None)
    cards.start("nvidia-smi", heartbeat_s=0.5, hardware={"scan_interval_s": 0.1})
    rig.launch("sleep 600 & echo $! > $CUDA_VISIBLE_DEVICES; wait", assignment=Assignment(gpus={"GPU-a": 1000}))
    eventually(lambda: latest(Heartbeat) and list(latest(Heartbeat).idle_gpus.cards) == ["GPU-a"])
    use(a=rig.pids("GPU-a")[0], b=os.getpid())
    eventually(lambda: latest(HardwareChanged) and not latest(Heartbeat).idle_gpus.cards)
    assert [bool(gpu.problem) for gpu in latest(HardwareChanged).hardware.gpus] == [False, True]
