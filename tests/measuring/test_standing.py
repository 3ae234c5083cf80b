"""When measuring is due or offered, and what is said of a machine that is far below its data sheet."""

import struct
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.units import GB
from elbowroom.app.hardware import power_saving
from elbowroom.app.hardware.machine import Backend, Figure, Source
from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.hardware.ram_slots import RamSlots, from_smbios, from_udev
from elbowroom.app.measuring.rates.measure import kept
from elbowroom.app.measuring.rates.service import Measurer
from elbowroom.app.measuring.rates.shortfall import Circumstances, shortfalls
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from tests.hardware.sources import write
from tests.support.commands import ROOT
from tests.support.homes import keep_rates

_LAPTOP = read_machine_file(ROOT / "tests/support/laptop-4060.json")
CARD = replace(_LAPTOP.gpus[1], backend=Backend.CUDA, device="CUDA0", driver="581.57")
LAPTOP = replace(_LAPTOP, gpus=(CARD,), rates=None, on_battery=False)
TRAITS = EngineTraits(frozenset(), identity="one build")


def situation(home, traits=TRAITS, card=CARD, **changes):
    machine = replace(LAPTOP, gpus=(card,), **changes)
    return Situation(machine, traits=traits, calibration=CalibrationStore(home).load())


@pytest.fixture
def measurer(home):
    (home.root / "measurements.json").unlink()
    return Measurer(Client(home).planner, None)


def test_it_is_due_once_there_is_an_engine_until_it_is_done_cancelled_or_has_failed_too_often(home, measurer):
    assert not measurer.standing(situation(home, EngineTraits())).is_due
    keep_rates(home, situation(home))
    for _ in range(6):
        assert measurer.standing(situation(home)).is_due, "the card is still new"
        measurer.reluctance.count_failure()
    assert ((standing := measurer.standing(situation(home))).is_due, standing.offer) == (False, None)
    assert f"except for {CARD.name}" in standing.summary


def test_a_card_is_new_although_its_name_begins_that_of_a_measured_one(home, measurer):
    for gpu in (replace(CARD, name=f"{CARD.name} Ti"), None):
        keep_rates(home, situation(home), gpu)
    assert measurer.standing(situation(home)).is_due


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"on_battery": True}, "has not been measured on battery"),
        ({"traits": replace(TRAITS, identity="a later build")}, "llama.cpp has changed"),
        ({"card": replace(CARD, driver="590.10")}, "driver has changed"),
        ({"card": replace(CARD, backend=Backend.VULKAN)}, "not been measured with this llama.cpp"),
    ],
)
def test_a_change_brings_an_offer_which_stays_turned_down_until_the_next_change(home, measurer, change, reason):
    for gpu in (CARD, None):
        keep_rates(home, situation(home), gpu)
    assert ((before := measurer.standing(situation(home))).offer, before.is_due) == (None, False)
    standing = measurer.standing(situation(home, **change))
    assert (reason in standing.offer.reason, standing.is_due, standing.is_turned_down) == (True, False, False)
    measurer.reluctance.turn_down(standing.offer)
    assert measurer.standing(situation(home, **change)).is_turned_down
    assert not measurer.standing(situation(home, card=replace(CARD, driver="600.01"))).is_turned_down


def findings(home, share, seen=None, card=CARD, on_battery=False, **rates):
    keep_rates(home, situation(home), card, share, on_battery=on_battery, **rates)
    now = situation(home, card=card, on_battery=on_battery)
    return shortfalls(kept(now), now, seen or Circumstances())


HOT = Circumstances(busy_cards=[CARD, replace(CARD, throttle="heat", temperature=91)])


@pytest.mark.parametrize(
    ("how", "cause", "evidence"),
    [
        ({"on_battery": True}, "it runs on battery", "on battery"),
        ({"seen": Circumstances("Power saver")}, "the system is set to save power", "Power saver"),
        ({"seen": HOT}, "it is slowed down by heat", "91 °C"),
        ({"card": replace(CARD, power_limit=45, default_power_limit=115)}, "its power limit has been lowered", "45 W"),
        ({}, "a laptop may give its card far less power than the chip can use", "laptop"),
    ],
)
def test_a_slow_card_is_a_finding_with_only_the_cause_that_was_seen(home, how, cause, evidence):
    assert findings(home, 1, **how) == []
    (finding,) = findings(home, 0.3, **how)
    assert finding.detail == f"The likely cause: {cause}. Plans use the measured speed."
    assert evidence in finding.evidence[-1]


def test_no_cause_is_made_up_and_an_assumed_figure_is_no_data_sheet(home):
    (finding,) = findings(home, 0.3, card=replace(CARD, name="NVIDIA GeForce RTX 4060"))
    assert "Nothing that the system reports explains it" in finding.detail
    unknown = {figure: replace(getattr(CARD, figure), source=Source.ASSUMED) for figure in ("bandwidth", "flops")}
    assert findings(home, 0.3, card=replace(CARD, **unknown)) == []


@pytest.mark.parametrize(
    ("lanes", "copy", "word"), [((1, 4), 5, "narrow"), ((1, 8), 12, ""), ((8,), 2.5, "slow"), ((4,), 12, "")]
)
def test_a_link_is_judged_by_its_copying_and_the_most_lanes_that_it_showed_at_work(home, lanes, copy, word):
    seen = Circumstances(busy_cards=[replace(CARD, lanes_now=each) for each in lanes])
    found = findings(home, 1, seen, pinned_copy_bytes=copy)
    assert [each.summary.split()[-1] for each in found] == ([f"{word}."] if word else [])


@pytest.mark.parametrize(
    ("slots", "gbs", "said"),
    [
        (RamSlots(1, 1, 5600), 36, "has one stick"),
        (RamSlots(2, 0, 3200), 15, ""),
        (RamSlots(1, 1, 3200), 40, ""),  # It has soldered RAM too, which its firmware leaves out.
        (None, 15, "as if it were a single stick"),
        (None, 36, ""),
    ],
)
def test_one_stick_of_ram(home, slots, gbs, said):
    keep_rates(home, situation(home))
    now = situation(home, ram=replace(LAPTOP.ram, bandwidth=Figure(gbs * GB, Source.MEASURED)))
    found = shortfalls(kept(now), now, Circumstances(ram_slots=slots))
    assert [said in each.summary for each in found] == [True] * bool(said)


@pytest.mark.parametrize("has_avx2", [True, False])
def test_a_build_without_avx2_is_blamed_only_on_a_processor_that_has_it(home, has_avx2):
    how = {"traits": replace(TRAITS, cpu_features=frozenset({"SSE3"})), "cpu": replace(LAPTOP.cpu, avx2=has_avx2)}
    keep_rates(home, situation(home, **how))
    now = situation(home, **how)
    assert [each.id for each in shortfalls(kept(now), now, Circumstances())] == ["no_avx2"] * has_avx2


def test_the_slots_are_read_from_the_firmwares_table_and_from_udevs_copy():
    def slot(mib, speed):
        return struct.pack("<BB10xH7xH9xH", 17, 34, mib, 5600 * bool(mib), speed) + b"DIMM\0Maker\0\0"

    table = b"\x00\x05\x00\x00\x11\0\0" + slot(16384, 4800) + slot(0, 0) + b"\x7f\x04\0\0\0\0"
    record = "E:MEMORY_DEVICE_0_SIZE=17179869184\nE:MEMORY_DEVICE_0_SPEED_MTS=5600\n"
    record += "E:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS=4800\nE:MEMORY_DEVICE_1_PRESENT=0"
    assert from_smbios(table) == from_udev(record) == RamSlots(1, 1, 4800)
    assert {from_smbios(table[:cut]) for cut in range(18)} == {from_udev("")} == {None}


def test_each_systems_power_saving_is_told_from_its_usual_mode(tmp_path):
    registry = {
        "ActivePowerScheme": "381b4222-f694-41f0-9685-ff5bb260df2e",
        "ActiveOverlayAcPowerScheme": "00000000-0000-0000-0000-000000000000",
        "ActiveOverlayDcPowerScheme": "961CC777-2547-4F9D-8174-7D86181B8A7A",
    }
    assert [power_saving.on_windows(registry.get, each) for each in (False, True)] == [None, "Best power efficiency"]
    assert [power_saving.on_macos(f" sleep 1\n powermode  {each}\n") for each in (2, 1)] == [None, "Low Power Mode"]
    for profile, mode in (("balanced", None), ("low-power", "Power Saver")):
        write(tmp_path, {"firmware/acpi/platform_profile": profile})
        assert power_saving.on_linux(tmp_path) == mode
