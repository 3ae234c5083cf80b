"""A model that is too new for the installed engine, in the real window."""

import tarfile

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.install.assets import Target
from tests.support import machines
from tests.support.systems import wrapper
from tests.support.web import Releases
from tests.widgets.conftest import User

# An older engine knows the probe's model, and no other.
TOO_OLD = """if args[:1] == ["-m"] and not args[1].endswith("probe.gguf"):
    sys.exit("llama_model_load: error loading model: error loading model architecture: "
             "unknown model architecture: 'llama'")"""


@pytest.fixture
def publish(engine, tmp_path, monkeypatch):
    """publish(tag, first) releases the real engine, behind that Python."""
    monkeypatch.setattr("elbowroom.app.engine.discovery.shutil.which", lambda *_, **__: None)
    monkeypatch.setattr("elbowroom.app.engine.discovery._wheel_folder", lambda: None)

    def release(tag, first=""):
        script, here = wrapper(tmp_path / "llama-server", engine.server, first), Target.here(None)
        with tarfile.open(path := tmp_path / f"llama-{tag}-bin-{here.system}-{here.processor}.tar.gz", "w:gz") as tar:
            tar.add(script, script.name)
        releases.publish(tag, [path])

    with Releases() as releases:
        monkeypatch.setenv("ELBOWROOM_RELEASE_URL", f"{releases.url}/releases")
        yield release


@pytest.fixture
def user(qtbot, home, publish):
    publish("b1", TOO_OLD)
    Client(home).engines.install_newest(Job())
    return User(qtbot, Client(home))


@pytest.mark.each_engine
def test_a_model_that_needs_a_newer_engine_offers_the_update_before_its_download(user, publish, hub, hollow, tmp_path):
    hub.publish("maker/model", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    step, update = user.wizard.plan, user.wizard.plan.engine_update
    user.wait(lambda: user.draft.situation and not user.draft.engine_worker.busy)
    user.app.open_model("maker/model")
    user.click(update.button)
    user.wait(lambda: "already installed" in update.failure.text())
    user.draft.pin(ctx_size=512)
    user.wait(lambda: user.draft.plan.settings.context.size == 512)
    assert step.problem.isVisible()
    assert "does not know this kind of model" in step.problem.text()
    assert not user.wizard.next.isEnabled()
    assert not list((tmp_path / "hub").rglob("*.gguf"))
    publish("b2")
    user.click(update.button)
    user.wait(lambda: user.draft.plan and user.draft.plan.memory.confirmed)
    assert (user.draft.client.engines.current.origin, step.problem.isVisible()) == ("official b2 for CPU", False)


def test_settings_show_the_age_and_a_failed_update_changes_nothing(user, publish):
    user.app.show_page(user.app.settings)
    card = user.app.settings.engines

    def in_use():
        return [(each.known.origin, each.age) for each in card.listed if each.in_use]

    user.wait(lambda: in_use() == [("official b1 for CPU", "Installed today")])
    publish("b2", "sys.exit(127)")
    user.click(card.install)
    user.wait(lambda: "does not run" in card.problem.text())
    assert user.draft.client.engines.current.origin == "official b1 for CPU"
    publish("b3")
    user.click(card.install)
    user.wait(lambda: in_use() == [("official b3 for CPU", "Installed today")])


def test_a_second_visit_to_settings_refreshes_the_engines_without_a_progress_bar(user):
    card, bars = user.app.settings.engines, []
    card.worker.progressed.connect(lambda progress: progress and bars.append(card.cancel.isVisible()))
    for is_first in (True, False):
        bars.clear()
        user.app.show_page(user.app.settings)
        user.wait(lambda: not card.worker.busy)
        assert set(bars) == {is_first}
        user.app.show_page(user.app.models)


def test_a_new_model_beside_the_picks_comes_with_the_update_that_it_needs(user, publish, monkeypatch):
    roomy = machines.machine(machines.card(24576, 23000, 1008, "CUDA"))
    monkeypatch.setattr("elbowroom.app.session.loading.planner.Planner.machine", lambda _: roomy)
    monkeypatch.setattr("elbowroom.app.planning.inputs.situation.Situation.usable_gpus", [0])
    step = user.wizard.choose
    user.wait(lambda: user.draft.situation and user.draft.situation.machine.gpus and not user.draft.engine_worker.busy)
    user.wait(lambda: "Qwen4 35B A3B" in step.engine_update.button.accessibleDescription())
    assert (step.also.name.text(), step.also.unrated.text()) == ("Qwen4 35B A3B", "New, unrated")
    assert not step.also.isChecked()
    publish("b13435")
    user.click(step.engine_update.button)
    user.wait(step.engine_update.button.isHidden)
    assert step.also.name.text() == "Qwen4 35B A3B"
