"""Whose the work on a card is, and when a card counts as idle."""

import asyncio

import pytest

from tests.agent.hardware.stand_ins import gpu_xml, smi_xml
from treadle.agent.hardware.gpu_meter import GpuMeter, Holder
from treadle.agent.hardware.nvidia import offers_of, parse_nvidia_smi
from treadle.model.containers import Usage
from treadle.model.hardware import IdleGpus, Idleness

ANNS, BOBS, STRANGERS = ((pid, "C", "python", None) for pid in (1, 2, 3))


def holder(pid, **cards):
    return Holder({f"GPU-{name}": part for name, part in cards.items()}, 0, lambda each: each == pid)


def offers(*gpus):
    cards = parse_nvidia_smi(smi_xml(*gpus)).cards
    return {offer.gpu.uuid: offer for card in cards for offer in offers_of(card, {})}


@pytest.fixture
def meter(tmp_path):
    return GpuMeter(tmp_path / "gpu-usage.json", 30)


def watch(meter, holders, *gpus, times=(0, 30, 60)):
    for now in times:
        meter.sample(offers(*gpus), holders, now)
    used = {name: meter.added_to(Usage(), name) for name in holders}
    return {name: (each.gpu_busy_s, each.gpu_measured_s, each.peak_gpu_memory_mib) for name, each in used.items()}


def test_one_busy_card_keeps_its_holder_from_being_unused(meter):
    cards = gpu_xml("GPU-a", busy=50, processes=[ANNS]), gpu_xml("GPU-b", 1)
    assert watch(meter, {"ann": holder(1, a=1000, b=1000)}, *cards) == {"ann": (30, 120, 2048)}
    assert meter.idle == IdleGpus({"GPU-b": 60}, {"ann": Idleness(60, None)})


@pytest.mark.parametrize(
    ("busy", "processes", "used", "idle"),
    [
        (0, [ANNS], [(0, 30, 2048), (0, 30, 0)], {"ann": Idleness(60, 60), "bob": Idleness(60, 60)}),
        (80, [ANNS], [(30, 30, 2048), (0, 30, 0)], {"bob": Idleness(60, None)}),
        (80, [ANNS, BOBS], [(0, 0, 2048), (0, 0, 2048)], {}),
        (80, [ANNS, (2, "C+G", "python", None)], [(0, 0, 2048), (0, 0, 2048)], {}),
        (80, [ANNS, STRANGERS], [(0, 0, 2048), (0, 0, 0)], {}),
        (80, [], [(0, 0, 0), (0, 0, 0)], {}),
    ],
)
def test_the_work_on_a_shared_card_is_counted_only_where_it_is_clear_whose_it_is(meter, busy, processes, used, idle):
    holders = {"ann": holder(1, a=500), "bob": holder(2, a=500)}
    assert list(watch(meter, holders, gpu_xml("GPU-a", busy=busy, processes=processes)).values()) == used
    assert (meter.idle.holders, bool(meter.idle.cards)) == (idle, not busy)


@pytest.mark.parametrize("gpus", [[], [gpu_xml("GPU-a").replace("0 %", "N/A")]], ids=["unread", "says nothing"])
def test_a_card_of_which_nothing_is_known_is_not_idle_and_its_idle_time_starts_again(meter, gpus):
    holders = {"ann": holder(1, a=1000)}
    watch(meter, holders, gpu_xml("GPU-a"))
    assert watch(meter, holders, *gpus, times=[90]) == {"ann": (0, 60, 0)}
    assert meter.idle == IdleGpus()
    watch(meter, holders, gpu_xml("GPU-a"), times=[120, 150])
    assert meter.idle.holders == {"ann": Idleness(30, 30)}


def test_a_slice_has_memory_and_no_utilisation_and_is_never_certainly_unused(meter):
    card = gpu_xml("GPU-a", slices=[3, 5], processes=[(1, "C", "python", 3)])
    first, second = offers(card)
    holders = {"ann": Holder({first: 1000}, 0, (1).__eq__), "bob": Holder({second: 1000}, 0, (2).__eq__)}
    assert watch(meter, holders, card) == {"ann": (0, 0, 2048), "bob": (0, 0, 0)}
    assert meter.idle == IdleGpus({second: 60}, {"bob": Idleness(60, None)})


def test_encoding_video_and_allocating_between_readings_are_work(meter):
    holders = {"ann": holder(1, a=1000)}
    watch(meter, holders, gpu_xml("GPU-a").replace("</gpu_util>", "</gpu_util><encoder_util>40 %</encoder_util>"))
    assert meter.idle == IdleGpus()
    watch(meter, holders, gpu_xml("GPU-a", processes=[ANNS]), times=[90, 120, 150])
    assert meter.idle.cards
    watch(meter, holders, gpu_xml("GPU-a", processes=[ANNS]).replace("2048", "4096"), times=[180])
    assert meter.idle == IdleGpus()


@pytest.mark.parametrize(("back_at", "measured_s", "idle_s"), [(100, 100, 100), (1000, 60, 0)])
def test_the_next_agent_counts_on_but_for_a_long_gap(meter, tmp_path, back_at, measured_s, idle_s):
    holders = {"ann": holder(1, a=1000)}
    watch(meter, holders, gpu_xml("GPU-a"))
    asyncio.run(meter.save(lambda name: True))
    later = GpuMeter(tmp_path / "gpu-usage.json", 30)
    assert watch(later, holders, gpu_xml("GPU-a"), times=[back_at]) == {"ann": (0, measured_s, 0)}
    assert later.idle.cards == {"GPU-a": idle_s}
