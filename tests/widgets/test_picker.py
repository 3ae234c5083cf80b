import pytest

from elbowroom.app.models.downloads.queue import Stage
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.session.status import State
from tests.support.machines import card, catalog_repositories, machine


@pytest.fixture
def step(user, hub):
    for _ in range(2):
        user.click(user.wizard.next)
    user.wait(lambda: user.wizard.model.quick.rows)
    return user.wizard.model


def preferred(step):
    return next(card for card in step.cards if card.isChecked())


def test_the_defaults_lead_from_recommended_through_a_download_to_a_running_model(user, step, hub, hollow):
    hub.publish(preferred(step).reference, {f"m-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")})
    user.click(user.wizard.next)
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
    user.click(user.wizard.next)
    user.wait(lambda: gone not in [card.reference for card in step.cards if card.isVisible()])
    assert f"{gone} was not found" in step.problem.text()
    assert preferred(step).reference != gone


def test_where_no_pick_is_served_the_small_model_is_chosen(user, step):
    user.click(user.wizard.next)
    user.wait(lambda: step.quick.rows[0].isChecked() and user.wizard.next.isEnabled())
    assert "cannot be had from there either" in step.problem.text()


def test_a_search_result_is_previewed_and_can_be_downloaded_for_later(user, step, hub, hollow):
    hub.pages["/api/models"] = [{"id": "maker/tiny", "downloads": 5}]
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    user.enter(step.address, "tiny")
    user.wait(lambda: step.results.rows and step.results.rows[0].fit.isVisible())
    user.click(step.results.rows[0])
    user.click(user.wizard.next)
    user.wait_for_plan()
    user.click(user.wizard.plan.later)
    user.wait(lambda: [each.stage.text() for each in user.app.downloads.rows.values()] == [Stage.DONE])
    assert user.app.downloads.isVisible()


def test_a_repository_without_gguf_lists_its_quantizations(user, step, hub, hollow):
    hub.publish("maker/original", {"pytorch_model.bin": hollow("tiny")})
    hub.pages["/api/models"] = [{"id": "other/original-GGUF"}]
    user.enter(step.address, "maker/original")
    user.wait(lambda: step.results.rows and step.results.rows[0].isChecked())
    assert step.results.rows[0].reference == "other/original-GGUF"


def test_a_new_model_is_listed_as_unrated_and_leads_to_its_plan(user, step, hub, hollow):
    hub.publish("maker/fresh-GGUF", {f"m-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")})
    hub.trend("maker/fresh-GGUF", "maker/gone-GGUF")
    assert not hub.requests
    step.tabs.show_page(step.new)
    user.wait(step.new.left_out.isVisible)
    (row,) = step.new.models.rows
    user.wait(row.unrated.isVisible)
    assert "maker/gone-GGUF was not found" in step.new.reasons.text()
    user.click(row)
    user.click(user.wizard.next)
    plan = user.wait_for_plan()
    assert (plan.model.reference, plan.variant.quant) == ("maker/fresh-GGUF", "Q4_K_M")


def test_without_the_hub_the_new_models_say_so_and_can_be_tried_again(user, step, hub, hollow):
    hub.pages["/api/models"] = (503, {})
    step.tabs.show_page(step.new)
    user.wait(step.new.problem.isVisible)
    assert "error 503" in step.new.problem.text()
    assert user.wizard.next.isEnabled()
    del hub.pages["/api/models"]
    hub.publish("maker/fresh-GGUF", {"m-Q4_K_M.gguf": hollow("tiny")})
    hub.trend("maker/fresh-GGUF")
    user.click(step.new.retry)
    user.wait(lambda: step.new.models.rows)
    assert not step.new.problem.isVisible()


def test_leaving_the_new_models_stops_the_asking_and_coming_back_resumes_it(user, step, hub, hollow):
    hub.publish("maker/fresh-GGUF", {"m-Q4_K_M.gguf": hollow("tiny")})
    hub.trend("maker/fresh-GGUF")
    hub.latency = 0.3
    step.tabs.show_page(step.new)
    user.wait(lambda: hub.requests)
    step.tabs.show_page(step.results)
    assert not step.new.worker.busy
    hub.latency = 0
    step.tabs.show_page(step.new)
    user.wait(lambda: step.new.models.rows)


def test_a_small_card_is_offered_an_unrated_mixture_below_the_picks(user_of):
    user = user_of(machine(card(4096, 3600, 192), ram=16384, available=12000, cores=6, bandwidth=35))
    client = user.draft.client
    client.next_situation = lambda goal, job: Situation(client.described, goal)  # the engine has no such card
    for _ in range(2):
        user.click(user.wizard.next)
    user.wait(lambda: user.wizard.model.also.rows)
    row = user.wizard.model.also.rows[0]
    assert (row.name.text(), row.unrated.isVisible()) == ("LFM2.5 8B A1B", True)
