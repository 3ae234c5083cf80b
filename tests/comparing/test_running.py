from dataclasses import replace

import pytest

from elbowroom.app.batch.prompts import PromptEntry, prompt_of
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.comparing.prompts import typed_prompt
from elbowroom.app.comparing.proposal import plan_for, propose
from elbowroom.app.comparing.running import Interrupted
from elbowroom.app.comparing.tally import tally_of
from elbowroom.app.diagnosis.finding import warning
from elbowroom.app.diagnosis.live import rules
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom_json, eventually


def endless(text, **fields):
    return prompt_of(PromptEntry(0, "", {"prompt": text, "grammar": 'root ::= "a" root', **fields}), "")


@pytest.fixture
def client(home, with_engine):
    """It serves by name, as the window's does."""
    made = Client(home)
    made.engines.require(Job())
    made.serve(made.saved_serving(), made.saved_room_rules(), by_name=True)
    yield made
    made.close()


@pytest.fixture
def proposed(client, hollow):
    def make(*prompts, shape="tiny"):
        situation = client.next_situation(Goal(), Job())
        models = (open_model(str(hollow(shape, quant)), client.home, Job()) for quant in ("Q8_0", "Q4_K_M"))
        return propose([plan_for(each, situation) for each in models], prompts, 4, client.home)

    return make


def start(client, path):
    client.supervisor.load(LoadRequest(str(path), Goal(pins=Pins(ctx_size=768))))
    return client.supervisor.wait(State.READY)


@pytest.mark.parametrize("was", [State.READY, State.ASLEEP, State.STOPPED])
def test_each_model_is_alone_and_the_users_own_comes_back_as_it_was(client, proposed, hollow, was):
    supervisor, comparison, seen = client.supervisor, proposed(endless("Hi")).comparison, []
    before = start(client, hollow("tiny", "Q8_0"))
    {State.ASLEEP: supervisor.sleep, State.STOPPED: supervisor.unload}.get(was, supervisor.catch_up)()
    supervisor.wait(was)
    profiles = client.planner.last_loads.for_requests()
    supervisor.subscribe(lambda event: seen.append(len(getattr(event, "loaded", ()))))
    record = client.comparer.run(comparison, Job())
    after = supervisor.wait(was)
    assert (record.missing, max(seen)) == (0, 1)
    assert (after.state, after.request, after.others) == (was, before.request, ())
    assert client.planner.last_loads.for_requests() == profiles
    assert was is not State.READY or after.plan.context_per_request == 768


@pytest.mark.parametrize("how", ["start", "unload", "cancel", "pause"])
def test_what_the_user_does_during_an_answer_is_obeyed(client, proposed, hollow, how):
    supervisor, job, own = client.supervisor, Job(), hollow("tiny", "Q6_K")
    long = endless("Long", max_tokens=100_000)
    comparison = proposed(endless("Hi"), long).comparison
    start(client, own)
    running = in_background(lambda: client.comparer.run(comparison, job), "comparison")

    def is_on_the_long_prompt():
        has_one = client.comparer.store.find(comparison.id) and client.comparer.store.record(comparison.id).answered(0)
        return has_one and (monitor := supervisor.monitor) and monitor.phase != "idle"

    eventually(is_on_the_long_prompt)
    if how == "pause":
        supervisor.pause()
        supervisor.wait(State.PAUSED)
        assert not running.done()
        supervisor.resume()
        eventually(is_on_the_long_prompt)
        assert supervisor.status.request.is_trial
    {"start": lambda: start(client, own), "unload": supervisor.unload}.get(how, job.cancel)()
    with pytest.raises(Interrupted if how in ("start", "unload") else Cancelled):
        running.result(120)
    after = supervisor.wait(State.READY)
    assert [each.plan.variant.path for each in after.loaded] == ([] if how == "unload" else [own])
    record = client.comparer.store.record(comparison.id)
    assert (record.has_run, record.missing, tally_of(record).standings[0].entrant.problem) == (False, 3, "")
    assert client.comparer.run(replace(comparison, prompts=comparison.prompts[:1]), Job()).missing == 0


def test_the_context_grows_for_a_long_prompt_but_not_for_one_that_no_context_holds(proposed):
    short, long, endless_one = (typed_prompt("word " * count) for count in (1, 12_000, 2_000_000))
    usual, grown, hopeless = (proposed(short, each, shape="llama-3.2-1b") for each in (short, long, endless_one))
    assert usual.plans[0].context_per_request == hopeless.plans[0].context_per_request < 15_000
    assert grown.plans[0].context_per_request > 15_000
    assert sum(grown.seconds) > sum(usual.seconds)
    assert (len(grown.warnings), len(hopeless.warnings)) == (0, 2)


def test_the_card_tells_each_models_memory(desktop, hollow, tmp_path):
    (path := tmp_path / "p.txt").write_text("Hi")
    models = [hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")]
    # The layers are pinned, or the first model's run may teach the planner to leave the slow simulated card.
    options = ("--prompts", path, "-n", 4, "-ngl", 99)
    result = elbowroom_json("compare", *models, *options, env=desktop("4096:Xorg=1100").env)
    assert [(each["vram_source"], each["vram_mib"] > 0) for each in result["models"]] == [("measured", True)] * 2


def test_speeds_beside_a_busy_program_are_marked(client, proposed, monkeypatch):
    taken = warning("cpu_taken", "A backup is using the processor.", "", (), "")
    monkeypatch.setattr(rules, "_RULES", (lambda seen: taken,))
    tally = tally_of(client.comparer.run(proposed(endless("Hi")).comparison, Job()))
    assert ["shared the computer" in tally.remark_on(each) for each in tally.standings] == [True, True]
