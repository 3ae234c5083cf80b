"""A model that is too slow, blind or short of context is never a dead end."""

import hashlib
import re
import shutil
import time
from dataclasses import replace

import pytest
from PySide6.QtGui import QImage

from elbowroom.app.chat.models import TooSlow
from elbowroom.app.chat.store import Chat, ChatModel, Options
from elbowroom.app.common.jobs import Job
from elbowroom.app.history.record import RequestRecord, setup_of
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.models.opening import fetch, open_model
from elbowroom.app.planning.picks.picks import instead_of, picks
from elbowroom.widgets.chat.model_picker import FACTS, FIT
from tests.support.hollow import load_shape, write_hollow, write_projector
from tests.support.machines import card, machine, reference_desktop
from tests.support.pdfs import write_pdf

LARGE, SMALL = "mistral-small-24b", "qwen3-4b"


@pytest.fixture
def folder(library, hub, tmp_path):
    return tmp_path / "library"


def wait_for_engine(user):
    user.wait(lambda: not user.app.wizard_state.engine_worker.busy)
    return user.app.link.client


def chat_with(user, file):
    wait_for_engine(user)
    view, chats = user.open_chat(), user.app.chat.chats
    user.wait(lambda: not chats.opening.busy)
    chats.show(Chat(model=ChatModel(file.stem, str(file.resolve())), options=Options(answer_limit=4)))
    user.wait(lambda: chats.listed and chats.listed.wanted == chats.chat.model)
    return view, chats


def measure(user, model, rate):
    """Record that the model has written at this speed."""
    client = user.app.link.client
    plan = next(each.plan for each in client.chat.adviser(model, Job()).outlooks() if each.choice.model == model)
    record = RequestRecord(setup_of(plan, ""), time.time(), outcome="interrupted", answer_tokens=40, decode_tps=rate)
    HistoryStore(client.home).add([record])


def test_a_slow_model_is_not_loaded_and_the_pick_is_offered(user_of, folder):
    user = user_of(reference_desktop())
    write_hollow(LARGE, "Q4_K_M", file := folder / "large.gguf")
    view, chats = chat_with(user, file)
    user.enter(view.composer.question, "Hello")
    user.wait(view.slow.isVisible)
    assert "too slow to chat here" in view.slow.what.text()
    assert (chats.chat.draft, chats.chat.turns, user.app.link.status.request) == ("Hello", [], None)
    assert not view.problem.isVisible()
    client = user.app.link.client
    pick = instead_of(client.next_situation(client.saved_goal(), Job()))[0]
    assert view.slow.offers[0].about.startswith(pick.model.name)
    assert view.slow.buttons[0].text().endswith("GiB download")
    measure(user, chats.chat.model, 9)
    assert client.chat.adviser(chats.chat.model, Job()).too_slow() is None


def test_a_measured_crawl_is_warned_of_once_for_each_chat_and_model(user, folder, real_model):
    for name in ("first", "second"):
        shutil.copy(real_model, folder / f"{name}.gguf")
    view, chats = chat_with(user, folder / "first.gguf")
    measure(user, first := chats.chat.model, 0.6)
    user.enter(view.composer.question, "Hello")
    user.wait(view.slow.isVisible)
    assert "half a word a second (0.6" in view.slow.what.text()
    assert "measured" in view.slow.what.text()
    user.click(view.slow.anyway)
    user.wait(lambda: not chats.answering)
    user.enter(view.composer.question, "More")
    user.wait(lambda: not chats.answering)
    assert ([turn.text for turn in chats.chat.turns[::2]], chats.problem) == (["Hello", "More"], None)
    assert chats.store.latest().slow_accepted == (first.file,)
    chats.show(Chat(model=first, options=Options(answer_limit=4)))
    measure(user, first, 0.6)
    user.enter(view.composer.question, "Again")
    user.wait(lambda: isinstance(chats.problem, TooSlow))
    user.click(next(each for each in view.slow.buttons if each.accessibleDescription().startswith("second")))
    user.wait(lambda: not chats.answering)
    assert [(turn.role, turn.model) for turn in chats.chat.turns] == [("user", ""), ("assistant", "second")]
    assert chats.chat.model.file in user.app.link.status.files


def test_switching_downloads_the_pick_and_keeps_the_message_if_that_fails(user, folder, hub, real_model):
    shutil.copy(real_model, folder / "first.gguf")
    view, chats = chat_with(user, folder / "first.gguf")
    measure(user, chats.chat.model, 0.6)
    user.enter(view.composer.question, "Hello")
    user.wait(view.slow.isVisible)
    pick = view.slow.offers[0].plan
    user.click(view.slow.buttons[0])
    user.wait(lambda: not chats.answering)
    assert (chats.chat.draft, chats.chat.turns) == ("Hello", [])
    hub.publish(pick.model.reference, {"pick-Q8_0.gguf": real_model})
    user.click(view.composer.send)
    user.click(view.slow.buttons[0])
    user.wait(lambda: not chats.answering)
    assert chats.chat.model.file.startswith(str(folder.with_name("hub").resolve()))
    assert [turn.model for turn in chats.chat.turns] == ["", chats.chat.model.name]


def test_an_image_stays_and_the_projector_or_a_seeing_model_is_offered(user_of, folder, monkeypatch):
    user = user_of(machine(card(12000)))
    write_hollow(SMALL, "Q4_K_M", seeing := folder / "seeing.gguf")
    write_projector(folder / "mmproj-F16.gguf", load_shape(SMALL)["keys"]["embedding_length"])
    (folder / "other").mkdir()
    write_hollow("qwen3-8b", "Q4_K_M", folder / "other" / "blind.gguf")
    view, chats = chat_with(user, seeing)
    monkeypatch.setattr(user.app.link.supervisor, "apply", (started := []).append)
    (image := QImage(30, 30, QImage.Format.Format_RGB32)).fill(0)
    view.composer.add_images([image])
    user.wait(lambda: view.image_offer.offers)
    assert [each.button for each in view.image_offer.offers] == ["Load the projector"]
    user.click(view.image_offer.buttons[0])
    assert started[0].projector.path == folder / "mmproj-F16.gguf"
    blind = next(each.model for each in chats.listed.choices if "blind" in each.model.file)
    chats.choose_model(blind)
    user.wait(lambda: view.image_offer.offers)
    assert view.image_offer.offers[0].plan.variant.path == seeing
    assert len(chats.chat.draft_images) == 1
    (picker := view.composer.picker).showPopup()
    user.wait(lambda: not picker.worker.busy)
    picker.hidePopup()
    rows = [(picker.itemData(at, FIT), picker.itemData(at, FACTS)) for at in range(2)]
    assert all(fit and "tokens/s, predicted" in facts for fit, facts in rows)
    assert ["sees images" in facts for _, facts in rows] == [at != picker.currentIndex() for at in range(2)]


def test_a_projector_that_is_still_on_the_hub_is_offered_with_its_size_and_fetched(user, hub, hollow, home, tmp_path):
    projector = write_projector(tmp_path / "mmproj-F16.gguf", load_shape("tiny")["keys"]["embedding_length"], layers=1)
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny"), projector.name: projector})
    file = fetch(open_model("maker/tiny", home, Job()).variants[0], None, Job(), home).path
    client = user.app.link.client
    (offer,) = client.chat.adviser(ChatModel("tiny", str(file.resolve())), Job()).for_images()
    assert re.fullmatch(r"Load the projector, [\d.]+ MiB download", offer.button)
    client.supervisor.apply(offer.plan)
    user.wait(lambda: (plan := user.app.link.status.plan) and plan.projector.path)
    assert user.app.link.status.plan.projector.path.stat().st_size == projector.stat().st_size


def test_without_a_model_that_sees_the_first_pick_with_a_projector_is_offered(user_of, folder, hub, tmp_path):
    client = wait_for_engine(user_of(machine(card(12000))))
    write_hollow(SMALL, "Q4_K_M", folder / "blind.gguf")
    assert list(client.chat.adviser(None, Job()).for_images()) == []
    pick = next(each for each in picks(client.next_situation(client.saved_goal(), Job())) if each.preferred)
    model = write_hollow(SMALL, "Q4_K_M", tmp_path / f"pick-{pick.entry.quant}.gguf")
    projector = write_projector(tmp_path / "mmproj-F16.gguf", load_shape(SMALL)["keys"]["embedding_length"], layers=1)
    hub.publish(
        pick.entry.plan.model.reference,
        {model.name: model, projector.name: projector},
        lambda path: hashlib.sha256(path.name.encode()).hexdigest(),
    )
    (offer,) = client.chat.adviser(None, Job()).for_images()
    assert offer.about.startswith(f"{pick.listing.name} sees images")
    assert offer.plan.projector.remote


def test_a_long_document_offers_the_pages_that_fit_or_a_model_that_holds_it(user_of, folder, tmp_path):
    user = user_of(machine(card(12000)))
    write_hollow(SMALL, "Q4_K_M", file := folder / "short.gguf", {"qwen3.context_length": 2048})
    write_hollow("qwen3-8b", "Q4_K_M", folder / "long.gguf")
    view, chats = chat_with(user, file)
    documents, too_long = view.composer.documents, view.composer.documents.too_long
    chats.set_draft("Sum it up", ())
    documents.add([str(write_pdf(tmp_path / "a.pdf", *(f"Page {n} " + "word " * 200 for n in range(1, 21))))])
    user.wait(lambda: too_long.offers)
    assert too_long.offers[0].plan.variant.path.name == "long.gguf"
    assert too_long.offers[0].plan.context_per_request >= documents.forecast.needed
    whole = chats.chat.draft_attachments[0]
    assert chats.store.latest().draft_attachments == (whole,)
    too_long.first.setValue(5)
    user.click(too_long.use_range)
    user.wait(lambda: documents.forecast and documents.forecast.fits)
    part = "\n\n".join(whole.text.split("\n\n")[4:8])
    name = "a.pdf (pages 5 to 8 of 20)"
    assert chats.chat.draft_attachments == (replace(whole, name=name, text=part, pages=None, starts=()),)
    assert (chats.chat.draft, too_long.isVisible()) == ("Sum it up", False)


def test_several_offers_at_once_are_not_squeezed_in_the_smallest_window(user_of, folder, tmp_path):
    user = user_of(machine(card(12000)))
    user.window.resize(900, 600)
    write_hollow(SMALL, "Q4_K_M", file := folder / "short.gguf", {"qwen3.context_length": 2048})
    view, chats = chat_with(user, file)
    chats.set_options(Options("Be brief."))
    composer, too_long = view.composer, view.composer.documents.too_long
    composer.documents.add([str(write_pdf(tmp_path / "a.pdf", *["word " * 200] * 20))])
    composer.add_images([QImage(40, 40, QImage.Format.Format_RGB32)])
    composer.question.setPlainText("A line\n" * 20)
    user.wait(lambda: too_long.isVisible() and view.image_offer.isVisible())
    user.wait(lambda: too_long.use_range.height() >= too_long.use_range.sizeHint().height())
    user.wait(lambda: composer.send.visibleRegion().boundingRect() == composer.send.rect())
    assert user.window.height() == 600
    chats.new_chat()
    user.wait(lambda: view.foot.height() < 200 and not view.foot.verticalScrollBar().maximum())


def test_the_open_picker_grows_when_a_model_is_found(user, folder, hollow):
    view, chats = chat_with(user, shutil.copy(hollow("tiny"), folder / "a.gguf"))
    (picker := view.composer.picker).showPopup()
    shutil.copy(hollow("tiny", "Q8_0"), folder / "b.gguf")
    chats.look_for_models()
    user.wait(lambda: picker.count() == 2 and picker.view().height() >= 2 * picker.view().sizeHintForRow(0))
    picker.hidePopup()
