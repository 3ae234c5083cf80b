import pytest

from elbowroom.app.models.catalog import first_try
from elbowroom.app.models.downloads.queue import Stage
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.session.status import State
from tests.support.machines import card, catalog_repositories, machine


@pytest.fixture
def step(user, hub):
    step = user.wizard.choose
    user.wait(lambda: step.verdict.overview and not (user.draft.engine_worker.busy or user.draft.machine_worker.busy))
    user.wait(lambda: not step.worker.busy)
    user.click(step.more_fold.toggle)
    return step


def preferred(step):
    return next(card for card in step.cards if card.isChecked())


def test_the_defaults_lead_from_recommended_through_a_download_to_a_running_model(user, step, hub, hollow):
    hub.publish(preferred(step).reference, {f"m-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")})
    user.click(step.verdict.go)
    assert user.wait_for_plan().variant.path is None
    assert (user.wizard.plan.quants.rowCount(), user.wizard.next.text()) == (2, "Download and start")
    user.start()
    status = user.app.link.status
    assert status.state is State.READY
    assert status.plan.variant.path.read_bytes() == hollow("tiny", status.plan.variant.quant).read_bytes()


def test_a_pick_that_has_gone_is_reported_and_the_next_offered(user, step, hub):
    gone = preferred(step).reference
    hub.pages |= {f"/api/models/{name}": {"id": name} for name in catalog_repositories()}
    del hub.pages[f"/api/models/{gone}"]
    user.click(step.verdict.go)
    user.wait(lambda: gone not in [card.reference for card in step.cards if card.isVisible()])
    assert f"{gone} was not found" in step.problem.text()
    assert preferred(step).reference != gone


def test_where_no_pick_is_served_the_small_model_is_chosen(user, step):
    user.click(step.verdict.go)
    user.wait(lambda: step.verdict.overview.entry.plan.model.reference == first_try().reference)
    assert "cannot be had from there either" in step.problem.text()


def test_a_search_result_is_previewed_and_can_be_downloaded_for_later(user, step, hub, hollow):
    hub.pages["/api/models"] = [{"id": "maker/tiny", "downloads": 5}]
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    user.enter(step.more.address, "tiny")
    user.wait(lambda: step.more.results.rows and step.more.results.rows[0].fit.isVisible())
    user.click(step.more.results.rows[0])
    user.wait_for_plan()
    user.click(user.wizard.plan.folds[0].toggle)
    user.click(user.wizard.plan.later)
    user.wait(lambda: [each.stage.text() for each in user.app.downloads.rows.values()] == [Stage.DONE])
    assert user.app.downloads.isVisible()


def test_a_repository_without_gguf_lists_its_quantizations(user, step, hub, hollow):
    hub.publish("maker/original", {"pytorch_model.bin": hollow("tiny")})
    hub.pages["/api/models"] = [{"id": "other/original-GGUF"}]
    user.enter(step.more.address, "maker/original")
    user.wait(lambda: step.more.results.rows)
    assert step.more.results.rows[0].reference == "other/original-GGUF"


def test_a_new_model_is_listed_as_unrated_and_leads_to_its_plan(user, step, hub, hollow):
    hub.publish("maker/fresh-GGUF", {f"m-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")})
    hub.trend("maker/fresh-GGUF", "maker/gone-GGUF")
    assert not hub.requests
    step.more.tabs.show_page(step.more.new)
    user.wait(step.more.new.left_out.isVisible)
    (row,) = step.more.new.models.rows
    user.wait(row.unrated.isVisible)
    assert "maker/gone-GGUF was not found" in step.more.new.reasons.text()
    user.click(row)
    plan = user.wait_for_plan()
    assert (plan.model.reference, plan.variant.quant) == ("maker/fresh-GGUF", "Q4_K_M")


def test_without_the_hub_the_new_models_say_so_and_can_be_tried_again(user, step, hub, hollow):
    hub.pages["/api/models"] = (503, {})
    step.more.tabs.show_page(step.more.new)
    user.wait(step.more.new.problem.isVisible)
    assert "error 503" in step.more.new.problem.text()
    assert step.verdict.go.isVisible()
    del hub.pages["/api/models"]
    hub.publish("maker/fresh-GGUF", {"m-Q4_K_M.gguf": hollow("tiny")})
    hub.trend("maker/fresh-GGUF")
    user.click(step.more.new.retry)
    user.wait(lambda: step.more.new.models.rows)
    assert not step.more.new.problem.isVisible()


def test_leaving_the_new_models_stops_the_asking_and_coming_back_resumes_it(user, step, hub, hollow):
    hub.publish("maker/fresh-GGUF", {"m-Q4_K_M.gguf": hollow("tiny")})
    hub.trend("maker/fresh-GGUF")
    hub.latency = 0.3
    step.more.tabs.show_page(step.more.new)
    user.wait(lambda: hub.requests)
    step.more.tabs.show_page(step.more.results)
    assert not step.more.new.worker.busy
    hub.latency = 0
    step.more.tabs.show_page(step.more.new)
    user.wait(lambda: step.more.new.models.rows)


def test_a_small_card_is_offered_an_unrated_mixture_below_the_picks(user_of):
    user = user_of(machine(card(4096, 3600, 192), ram=16384, available=12000, cores=6, bandwidth=35))
    client = user.draft.client
    client.next_situation = lambda goal, job: Situation(client.described, goal)  # the engine has no such card
    user.wait((row := user.wizard.choose.also).isVisible)
    assert (row.name.text(), row.unrated.isVisible()) == ("LFM2.5 8B A1B", True)
