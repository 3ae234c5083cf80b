from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.models.catalog import catalog, first_try
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.pace import Pace
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.from_hub import available_picks
from elbowroom.app.planning.picks.options import Quants
from elbowroom.app.planning.picks.picks import picks
from elbowroom.app.planning.picks.shortlist import catalog_entries, quick_try
from elbowroom.app.planning.plan import SLOW_WRITING
from elbowroom.app.planning.search.ability import ability
from elbowroom.app.planning.search.catalog_filter import could_be_usable
from tests.support.commands import ROOT
from tests.support.machines import card, catalog_repositories, machine, plan_listed, reference_desktop

MACHINES = {
    "reference": reference_desktop(),
    "4 GiB card, 16 GiB of RAM": machine(card(4096, 3600, 192), ram=16384, available=12000, cores=6, bandwidth=35),
    "RTX 4060 laptop": read_machine_file(ROOT / "tests" / "support" / "laptop-4060.json"),
    "no GPU": machine(ram=16384),
    "8 GiB of RAM": machine(ram=8192, available=5000, cores=4, bandwidth=20),
    "24 GiB card": machine(card(24576, 23000, 1008, "CUDA")),
    "Mac": machine(card(12000, 12000, 120, "Metal", "Apple M4", unified=True), ram=16384, bandwidth=100),
    "four cards": machine(*[card(24576, 24000, 936, "CUDA")] * 4, ram=131072),
}
LAPTOP = Situation(MACHINES["no GPU"])


@cache
def _planned(name, purpose):
    return tuple(picks(Situation(MACHINES[name], Goal(purpose))))


def picks_on(name, purpose=Purpose.CHAT):
    """Planning the picks is slow, so the tests share each machine's."""
    return _planned(name, purpose)


def references(chosen):
    return [pick.entry.plan.model.reference for pick in chosen]


def speed_of(entry):
    return entry.plan.speed.decode.value


def test_the_reference_desktop_gets_a_small_model_on_its_card_and_experts_in_ram():
    fastest, _, smartest = (pick.entry.plan for pick in picks_on("reference"))
    assert fastest.all_on_gpu
    assert fastest.speed.decode.value > 40
    assert smartest.variant.shape.experts
    assert smartest.variant.shape.parameters > 30e9
    assert smartest.memory.host.buffers.weights > 0.8 * smartest.variant.size


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize("name", MACHINES)
def test_picks_are_usable_and_each_is_abler_than_the_last(name, purpose):
    goal = Goal(purpose)
    chosen = picks_on(name, purpose)
    titles = [pick.title for pick in chosen]
    assert titles == ["Fastest", "Balanced", "Smartest"] or purpose is not Purpose.CHAT
    if purpose is Purpose.AGENT and name in ("no GPU", "8 GiB of RAM"):  # little is usable there
        assert "first prompt takes it about" in chosen[0].why
        return
    assert len({pick.listing.original for pick in chosen}) == len(chosen) > 1
    pace = Pace.of(chosen[-1].entry.plan)
    if pace.writing >= 10 and pace.strain <= 0.5:  # the smartest is faster than anyone reads
        advised = (pick for pick in chosen if pick.preferred or pick.title == "Balanced")
        assert all(pick.ability >= 0.85 * chosen[-1].ability for pick in advised)
    assert sum(pick.preferred for pick in chosen) == 1
    assert all(faster.ability < slower.ability for faster, slower in pairwise(chosen))
    assert chosen[0].entry.plan.speed.decode.value > chosen[-1].entry.plan.speed.decode.value
    for pick in chosen:
        plan = pick.entry.plan
        assert plan.fits
        assert plan.speed.decode.value >= SLOW_WRITING
        assert plan.context_per_request >= goal.turn.least_context
        assert pick.entry.approximate
        assert pick.entry.licence


@pytest.mark.parametrize("name", ["RTX 4060 laptop", "Mac"])
def test_with_16_gib_of_ram_the_mark_goes_to_a_model_that_leaves_it_free(name):
    (marked,) = (pick for pick in picks_on(name) if pick.preferred)
    assert marked.listing.name == "Qwen3.5 9B"
    assert marked.entry.plan.all_on_gpu


@pytest.mark.parametrize(("cores", "bandwidth", "name"), [(4, 16, "Qwen3.5 4B"), (2, 20, "MiniCPM5 2B")])
def test_the_mark_stays_while_the_free_ram_moves_past_what_a_slower_mixture_needs(cores, bandwidth, name):
    """From 15,000 MiB, LFM2.5 24B has room. It would take 10 GiB more than MiniCPM5, and be a third as fast."""
    for available in (14500, 15000, 19500, 20000):
        desktop = machine(card(4096, 2250, 112), ram=24576, available=available, cores=cores, bandwidth=bandwidth)
        assert [pick.listing.name for pick in picks(Situation(desktop)) if pick.preferred] == [name]


@pytest.mark.parametrize("ram", [16384, 32768])
@pytest.mark.parametrize(("vram", "bandwidth"), [(3072, 112), (4096, 192), (6144, 288), (8192, 256), (12288, 360)])
def test_the_picks_do_not_jump_from_very_fast_to_slow_past_a_good_model(vram, bandwidth, ram):
    situation = Situation(machine(card(vram, vram - 700, bandwidth), ram=ram, available=ram - 5000, bandwidth=45))
    chosen, entries = picks(situation), catalog_entries(situation)
    steps = [(fast, slow) for fast, slow in pairwise(chosen) if speed_of(fast.entry) > 45 > 12 > speed_of(slow.entry)]
    passed = [
        listing.name
        for fast, _ in steps
        for listing, entry in zip(catalog(), entries, strict=True)
        if entry.plan.fits and 15 < speed_of(entry) < 40
        if ability(listing, Purpose.CHAT, entry.plan.quality) > fast.ability
    ]
    assert len(chosen) == 3
    assert passed == []


@pytest.mark.parametrize("free", [2250, 3600])
def test_a_4_gib_card_with_16_gib_of_ram_is_offered_the_small_mixtures(free):
    situation = Situation(machine(card(4096, free, 192), ram=16384, available=12000, cores=6, bandwidth=35))
    chosen = picks(situation)
    offered = [*(pick.entry for pick in chosen), *also_worth_trying(situation, chosen)]
    unrated = {entry.plan.model.name: entry.unrated for entry in offered}
    assert len(unrated) == len(offered)
    assert (unrated["LFM2.5 8B A1B"], unrated["LFM2.5 24B A2B"]) == (True, False)
    assert not any(pick.entry.unrated for pick in chosen)
    assert all(entry.plan.fits for entry in offered)


def test_a_card_that_holds_the_smartest_pick_needs_no_mixture_beside_it():
    situation = Situation(MACHINES["24 GiB card"])
    assert all(entry.new for entry in also_worth_trying(situation, picks_on("24 GiB card")))


def test_a_pick_counts_on_its_head_and_leads_to_the_repository_that_has_it():
    situation = Situation(MACHINES["24 GiB card"])
    with_heads = [pick.entry.plan for pick in picks_on("24 GiB card")]
    assert all(plan.settings.context.guesses for plan in with_heads)
    twinned = next(pick for pick in picks_on("24 GiB card") if pick.listing.twin)
    assert twinned.entry.plan.model.reference == twinned.listing.twin.reference
    without = Quants(twinned.listing, situation, gone=[twinned.listing.twin.reference]).recommended.plan
    assert speed_of(twinned.entry) > 1.2 * without.speed.decode.value


def test_where_the_engine_cannot_use_a_head_no_twin_is_offered():
    situation = Situation(MACHINES["24 GiB card"], traits=EngineTraits(spec_types=frozenset()))
    assert not [entry for entry in catalog_entries(situation) if "-MTP-" in entry.plan.model.reference]


def test_the_preference_marks_its_pick_and_never_costs_the_smartest_model():
    by_taste = [picks(Situation(LAPTOP.machine, Goal(preference=each))) for each in Preference]
    assert [pick.title for chosen in by_taste for pick in chosen if pick.preferred] == [
        "Fastest",
        "Balanced",
        "Smartest",
    ]
    assert by_taste[2][-1].ability >= by_taste[1][-1].ability >= by_taste[0][-1].ability


def test_the_goal_changes_the_picks_and_specialists_keep_to_their_field():
    by_goal = {purpose: references(picks_on("no GPU", purpose)) for purpose in Purpose}
    assert len({tuple(each) for each in by_goal.values()}) == len(Purpose)
    generalists = [each.reference for each in catalog() if "chat" in each.purposes]
    roomy = MACHINES["four cards"]
    assert picks(Situation(roomy), generalists) == []
    assert picks(Situation(roomy, Goal(Purpose.CODING)), generalists)


def test_a_model_that_was_not_made_for_the_goal_is_picked_only_for_want_of_another():
    coding = Goal(Purpose.CODING)
    assert all("coding" in pick.listing.purposes for pick in picks_on("reference", Purpose.CODING))
    cramped = picks(Situation(machine(ram=4096, available=2000), coding))
    assert all("was not made for coding" in pick.why for pick in cramped)


def test_settings_pinned_for_another_model_are_ignored():
    pinned = Situation(LAPTOP.machine, Goal(pins=Pins(ctx_size=512, n_gpu_layers=3, n_cpu_moe=4)))
    assert references(picks(pinned)) == references(picks_on("no GPU"))


@pytest.mark.parametrize(
    ("poor", "fits", "said"),
    [
        (machine(ram=1024, available=500), False, "close other programs"),
        (machine(ram=4096, cores=1, bandwidth=2), True, "Every model is slow"),
    ],
)
def test_where_nothing_is_usable_the_least_bad_says_so(poor, fits, said):
    (only,) = picks(Situation(poor))
    assert only.entry.plan.fits is fits
    assert only.entry.plan.variant.size == min(each.size for each in catalog()[0].model.variants)
    assert only.preferred
    assert said in only.why


def test_every_model_is_listed_and_the_quick_try_stands_apart():
    listed = [entry.plan.model.name for entry in catalog_entries(LAPTOP)]
    assert listed == [each.name for each in catalog()]
    assert quick_try(LAPTOP).plan.model.name == first_try().name not in listed


@pytest.mark.parametrize("name", ["reference", "RTX 4060 laptop", "8 GiB of RAM", "Mac"])
def test_no_usable_model_is_passed_over_unplanned(name):
    situation = Situation(MACHINES[name])
    models = [each.everyday for each in catalog()]
    plans = [plan_listed(each, situation) for each in models if not could_be_usable(each, each.variants[0], situation)]
    assert plans
    assert not [plan for plan in plans if plan.fits and plan.speed.decode.value >= SLOW_WRITING]


def test_a_table_that_stays_on_disk_needs_no_ram():
    model = next(each for each in catalog() if each.name == "Gemma 4 E4B").everyday
    usual, situation = model.variants[0], Situation(machine(ram=16384))
    with_table = replace(usual.shape, input_size=usual.shape.input_size + 40 * GIB)
    assert not could_be_usable(model, replace(usual, shape=with_table), situation)
    assert could_be_usable(model, replace(usual, shape=replace(with_table, lazy_size=40 * GIB)), situation)


def offer(hub, but=()):
    hub.pages |= {f"/api/models/{name}": {"sha": "0"} for name in catalog_repositories() if name not in but}


def test_where_a_twin_has_gone_its_original_is_offered(hub):
    situation = Situation(MACHINES["4 GiB card, 16 GiB of RAM"])
    twinned = next(pick for pick in picks_on("4 GiB card, 16 GiB of RAM") if "-MTP-" in pick.entry.plan.model.reference)
    offer(hub, but=[twinned.listing.twin.reference])
    assert twinned.listing.reference in references(available_picks(situation, Job()).picks)


def test_a_repository_that_has_gone_is_reported_and_the_next_is_offered(hub):
    lost = references(picks_on("no GPU"))[-1]
    offer(hub, but=[lost])
    found = available_picks(LAPTOP, Job())
    assert found.gone == (lost,)
    assert lost in found.notes[0]
    assert len(found.picks) == 3
    assert lost not in references(found.picks)


@pytest.mark.parametrize(("status", "said"), [(404, "may not download"), (503, "could be checked")])
def test_a_hub_that_serves_none_leaves_the_picks_as_they_are(hub, status, said):
    hub.pages |= {f"/api/models/{each}": (status, {}) for each in catalog_repositories()}
    found = available_picks(LAPTOP, Job())
    assert references(found.picks) == references(picks_on("no GPU"))
    assert not found.gone
    assert said in found.notes[0]


def test_the_quick_try_states_the_size_of_the_safetensors_that_it_fetches():
    assert quick_try(Situation(reference_desktop())).download_size == pytest.approx(269_060_552, rel=0.01)
