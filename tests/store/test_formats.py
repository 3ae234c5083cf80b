"""samples/ holds each format of all that is stored. Never change a sample: a new format gets a new one."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.prompt_file import read_prompts
from elbowroom.app.chat.asking import Piece
from elbowroom.app.chat.conversation import Conversation
from elbowroom.app.chat.options import ModelChatOptions
from elbowroom.app.chat.store import Attachment, Chat, ChatModel, ChatStore, Options, Turn, has_chats
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.discovery import EngineLocation, known_engines, register
from elbowroom.app.engine.install.installer import _installing
from elbowroom.app.engine.remotes.registry import RemoteStore
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.hardware.measurements import measurements, stored_rates
from elbowroom.app.models.downloads.queue import QueuedDownload, QueueStore
from elbowroom.app.models.downloads.record import DownloadRecord
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.hub.remote_header import remote_header
from elbowroom.app.models.library import header_cache
from elbowroom.app.models.library.places import LibrarySource
from elbowroom.app.models.library.search import ModelFile
from elbowroom.app.models.model import HubFile
from elbowroom.app.planning.inputs.calibration import HOST, Caching, Footprint, Guessing, Scales
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.planning.inputs.oom_limits import OomLimits
from elbowroom.app.planning.inputs.tuning import Tuning
from elbowroom.app.planning.settings import DraftModel
from elbowroom.app.profiles.last_loads import LastLoad, LastLoads
from elbowroom.app.session.address import Serving, ServingStore
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from elbowroom.app.store.document import Document
from elbowroom.app.store.scratch import scratch_folder
from elbowroom.app.store.settings import SettingsStore, UserSettings
from tests.support.machines import machine, plan

ENGINE = "engines/b9222-cpu"
TINY = ModelFile("tiny", Path("tiny-Q4_K_M.gguf"), LibrarySource.FOLDER, 1, [1, 2])


@pytest.fixture(autouse=True)
def samples(home, monkeypatch):
    shutil.copytree(Path(__file__).parent / "samples", home.root, dirs_exist_ok=True)
    monkeypatch.chdir(home.root)
    Path("model.gguf").write_text("GGUF")
    os.utime("model.gguf", (1700000000, 1700000000))
    with closing(sqlite3.connect("chats.sqlite")) as file:
        file.executescript(Path("chats.sql").read_text())


def test_what_the_user_chose_opens_whole(home):
    assert SettingsStore(home).load() == UserSettings(
        "dark",
        "coding",
        "smarter",
        "/opt/llama-server",
        "https://mirror.example/releases",
        ("/models",),
        "tray",
    )
    assert ServingStore(home).load() == Serving(8480, "sample", True, 300, 2)
    assert RemoteStore(home).load() == ["127.0.0.1:50052"]
    assert QueueStore(home).load() == [QueuedDownload("B", "a/b", "Q8_0", True)]
    pins = Pins(4096, 9, 256, True, "q8_0", "f16", 2, 3, (2, 1), 6)
    goal = Goal(Purpose("coding"), Preference("smarter"), pins, 100, 200, True)
    assert LastLoads(home).load() == {
        "model.gguf": LastLoad(Path("model.gguf"), 1700000000.5, goal, Path("mmproj.gguf"))
    }


def test_what_was_learned_opens_whole(home):
    learned = CalibrationStore(home).load()
    assert measurements(home, "ram_bandwidth").load() == {"Some CPU, 8 cores, 32 GiB": 23e9}
    by_type = ({"Q4_K": 300}, {"Q4_K": 15000}, 40, {"Q4_K": 200})
    where = (8, "BLAS", "0123abcd", "580.1", True, 1700000000)
    assert learned.rates == (MeasuredRates("Some card, CUDA", *by_type, 50, 600, 7, 80, 12, 9, *where),)
    assert learned.oom_limits["model"] == OomLimits(1, 128, 4096, 2, True, 3, 4)
    footprint = Footprint(Scales(1.5, 2.0, {0: 0.5, HOST: 3.0}), Scales(compute={0: 1.25}), {0: 200}, {0: 50})
    assert learned.footprints["model"] == footprint
    assert learned.guessing["model"] == Guessing(0.5, 2.2 / 1.1, 300, by_guess=True)
    tuning = Tuning(6, 8, 256, True, "q8_0", 1, True, DraftModel("model.gguf", 4, 3, 2, 1, 5, True), 0.9, 0.8, 1000)
    assert learned.tunings["model"] == tuning
    assert learned.caching["model"] == Caching(1.5, 900, 2.5e-11)


def test_what_was_fetched_opens_whole(home):
    assert DownloadRecord(home).paths() == {Path("model.gguf").resolve()}
    folder = home.root / ENGINE
    assert EngineLocation(str(folder / "bin/llama-server"), "official b9222 for CPU", folder) in known_engines(home)


def test_the_caches_open_whole(home, monkeypatch):
    header = Header(
        {"general.architecture": "llama", "heads": (4, 2)}, (Tensor("output.weight", (8, 2), "F32", 64),), 96
    )
    assert remote_header(HubFile("a/b", "c", "b.gguf", 0, "blob"), home, Job()) == header
    monkeypatch.setattr(header_cache, "_READER", "0.1.0 3925607870")
    variant = header_cache.HeaderCache(home, [TINY]).recall(TINY).variant
    assert (variant.quant, variant.size, len(variant.shape.blocks), variant.shape.vocabulary) == (
        "Q4_K_M",
        1805280,
        4,
        1024,
    )


def test_chats_and_answers_open_whole(home):
    turn = Turn("assistant", "Hello", "Hm", ("data:b",), "B", 2, 90.0, 9.0, "Stopped", "t")
    options = Options("Be brief", False, 64, 99, {"temperature": 0.5})
    assert ChatStore(home).load("c") == Chat("c", "Greeting", 1700000000.5, options, 1, "And", ("data:a",), [turn])
    Path("prompts.jsonl").write_text('"Hi"')
    before = Path("answers.jsonl").read_text()
    assert Answers(Path("answers.jsonl")).is_answered(read_prompts(Path("prompts.jsonl"))[0])
    assert Path("answers.jsonl").read_text() == before


def test_chats_of_format_2_open_whole(home):
    Path("chats.sqlite").unlink()
    assert not has_chats(home)
    with closing(sqlite3.connect("chats.sqlite")) as file:
        file.executescript(Path("chats-2.sql").read_text())
    turn = Turn("user", "Why?", id="t", attachments=(Attachment("a.pdf", "One", 2, 1),))
    chat = Chat("c", "Report", 1700000000.5, draft="And", turns=[turn], model=ChatModel("B", "/b.gguf"))
    assert has_chats(home)
    assert ChatStore(home).latest() == replace(chat, draft_attachments=(Attachment("b.py", "pass"),))


def use_chats(sample):
    Path("chats.sqlite").unlink()
    with closing(sqlite3.connect("chats.sqlite")) as file:
        file.executescript(Path(sample).read_text())


def test_chats_of_format_3_open_whole(home):
    use_chats("chats-3.sql")
    turns = [Turn("user", "A colour?", id="q1"), Turn("assistant", "Red", id="a1")]
    others = {
        "": [Turn("user", "A fruit?", id="q2", version=2)],
        "q1": [Turn("assistant", "Blue", id="a2", version=2)],
        "q2": [Turn("assistant", "Plum", id="a3")],
    }
    assert ChatStore(home).latest() == Chat("c", "Colours", 1700000000.5, turns=turns, other_versions=others)


def test_chats_of_format_4_open_whole(home):
    use_chats("chats-4.sql")
    turns = [Turn("user", "A colour?", id="q1"), Turn("user", "A warm one", id="q2")]
    turns.append(Turn("assistant", "Orange", id="a2", version=2, edited=True))
    others = {"q2": [Turn("assistant", "Red", id="a1")]}
    chat = Chat("c", "Colours", 1700000000.5, turns=turns, other_versions=others, pinned=True)
    assert (ChatStore(home).latest(), ChatStore(home).titles()[0].pinned) == (chat, True)


@pytest.mark.parametrize("sample", ["chats.sql", "chats-2.sql"])
def test_older_chats_keep_their_order_through_a_deletion(home, sample):
    use_chats(sample)
    with closing(sqlite3.connect("chats.sqlite")) as file, file:
        rows = [("z", "user"), ("y", "assistant"), ("x", "user"), ("w", "assistant")]
        file.executemany("INSERT INTO turns VALUES (NULL, ?, 'c', ?, 'Words', '{}')", rows)
    Conversation(store := ChatStore(home), store.load("c")).delete_message(2)
    assert [turn.id for turn in store.load("c").turns] == ["t", "z", "x", "w"]


@pytest.mark.parametrize("sample", ["chats.sql", "chats-2.sql"])
def test_older_chats_keep_their_order_and_take_versions_in_the_latest_format(home, sample):
    use_chats(sample)
    with closing(sqlite3.connect("chats.sqlite")) as file, file:
        rows = [("z", "c", "user", "Two"), ("x", "other", "user", "Elsewhere"), ("b", "c", "assistant", "Three")]
        file.executemany("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, '{}')", rows)
    old = (store := ChatStore(home)).load("c")
    assert ([turn.id for turn in old.turns], old.other_versions) == (["t", "z", "b"], {})
    conversation = Conversation(store, store.load("c"))
    conversation.ask_again("B")
    conversation.add([Piece("Anew", False)])
    conversation.end(None)
    chat = store.load("c")
    assert [turn.text for turn in chat.versions(2)] == ["Three", "Anew"]
    chat.show_turn("b")
    assert replace(chat, other_versions={}, updated=old.updated, model=old.model) == old
    with closing(sqlite3.connect("chats.sqlite")) as file:
        assert file.execute("PRAGMA user_version").fetchone() == (4,)


def test_the_chat_options_of_format_1_become_named_prompts_and_no_default(home):
    path, stored = Path("chat_options.json"), ModelChatOptions(home)
    path.write_text(path.read_text().replace('"model.gguf"', json.dumps(os.path.realpath("model.gguf"))))
    name = "Be brief · Thinking off · Longest answer 99 tokens · …"
    prompts = {name: Options("Be brief", False, 64, 99, {"temperature": 0.5})}
    assert (stored.default("model.gguf"), stored.prompts()) == (None, prompts)
    stored.set_default("model.gguf", Options("Mine"))
    assert (stored.default("model.gguf"), json.loads(path.read_text())["format"]) == (Options("Mine"), 3)
    stored.clear_default(Path("model.gguf"))
    assert (stored.default("model.gguf"), stored.prompts()) == (None, prompts)
    stored.change_prompts({"New": Options("New")})
    assert stored.prompts() == {**prompts, "New": Options("New")}
    stored.change_prompts({name: None})
    assert [*stored.prompts()] == ["New"]


def test_the_chat_options_of_format_2_open_whole(home):
    sample, stored = Path("chat_options-2.json").read_text(), ModelChatOptions(home)
    Path("chat_options.json").write_text(sample.replace('"model.gguf"', json.dumps(os.path.realpath("model.gguf"))))
    assert stored.default("model.gguf") == Options("In German", False, 64, 99, {"temperature": 0.5})
    assert stored.prompts() == {"Be brief": Options("Be brief")}


def test_the_chat_options_of_format_3_open_whole(home):
    Path("chat_options-3.json").replace("chat_options.json")
    prompts = {"Translator": Options("Translate into German"), "Be brief · Thinking off": Options("Be brief", False)}
    assert ModelChatOptions(home).prompts() == prompts


def save_library(home):
    (cache := header_cache.HeaderCache(home, [TINY])).read(TINY)
    cache.save()


def plan_on_disk():
    planned = plan("tiny", machine())
    return replace(planned, variant=replace(planned.variant, path=Path("model.gguf")))


LATEST = {"chat_options.json": 3}  # the formats above 1
SAVES = {
    "settings.json": lambda home: SettingsStore(home).save(theme="light"),
    "chat_options.json": lambda home: ModelChatOptions(home).set_default("a", Options("Be brief")),
    "measurements.json": lambda home: measurements(home, "a").save("b", 1),
    "rates.json": lambda home: stored_rates(home).save("a", MeasuredRates("a", {"Q4_K": 1}, {"Q4_K": 1}, 1)),
    "lessons.json": lambda home: CalibrationStore(home).oom_limits.save("a", OomLimits(1)),
    "footprints.json": lambda home: CalibrationStore(home).footprints.save("a", Footprint()),
    "guessing.json": lambda home: CalibrationStore(home).guessing.save("a", Guessing(0.5)),
    "expert_caches.json": lambda home: CalibrationStore(home).caching.save("a", Caching()),
    "tunings.json": lambda home: CalibrationStore(home).tunings.save("a", Tuning(1)),
    "starts.json": lambda home: LastLoads(home).remember(plan_on_disk()),
    "downloads.json": lambda home: DownloadRecord(home).add([Path("model.gguf")]),
    "queue.json": lambda home: QueueStore(home).add(QueuedDownload("a", "b", "c")),
    "serving.json": lambda home: ServingStore(home).fill_in(1, "a"),
    "remotes.json": lambda home: RemoteStore(home).add("127.0.0.1:1"),
    f"{ENGINE}/engine.json": lambda home: register(home.root / ENGINE, home.root / ENGINE / "a", "b"),
    "cache/library.json": save_library,
    "cache/headers/blob.json": lambda home: Document(home.header_cache / "blob.json").write({"length": 1}),
}


@pytest.mark.parametrize("name", SAVES)
@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "a', b"\0\xff" * 9, b"[]", b'{"format": "one"}'])
def test_a_damaged_file_is_kept_beside_a_new_one(home, name, damage):
    (path := home.root / name).write_bytes(damage)
    SAVES[name](home)
    assert [each.read_bytes() for each in path.parent.glob(f"{path.name}.damaged-*")] == [damage]
    assert json.loads(path.read_text())["format"] == LATEST.get(name, 1)


@pytest.mark.parametrize("name", SAVES)
def test_a_newer_file_is_left_as_it_is(home, name):
    (path := home.root / name).write_text(
        newer := path.read_text().replace('"format": 1', f'"format": {LATEST.get(name, 1) + 1}')
    )
    with suppress(Problem):
        SAVES[name](home)
    assert path.read_text() == newer


def test_an_engine_that_a_newer_release_installed_is_not_installed_over(home):
    (path := home.root / ENGINE / "engine.json").write_text('{"format": 2}')
    with pytest.raises(Problem, match="newer Elbowroom"), _installing(path.parent):
        pass
    assert path.read_text() == '{"format": 2}'


def test_newer_or_damaged_chats_are_kept(home):
    with closing(sqlite3.connect(path := home.root / "chats.sqlite")) as file:
        file.execute("PRAGMA user_version = 5")
    newer = path.read_bytes()
    with pytest.raises(Problem, match="newer Elbowroom"):
        ChatStore(home).titles()
    assert path.read_bytes() == newer
    path.write_bytes(damaged := newer[20:])
    assert ChatStore(home).titles() == []
    assert [each.read_bytes() for each in home.root.glob("chats.sqlite.damaged-*")] == [damaged]


@pytest.mark.parametrize("ending", ["\n", ""])
def test_newer_answers_are_left_as_they_are(ending):
    path = Path("answers.jsonl")
    path.write_text(newer := path.read_text().strip().replace('"format": 1', '"format": 2') + ending)
    with pytest.raises(Problem, match="something other than"):
        Answers(path)
    assert path.read_text() == newer


def test_the_next_save_clears_only_its_own_files_drafts(home):
    drafts = [Path(f".{name}.json.abc.elbowroom-draft") for name in ("settings", "queue")]
    for draft in drafts:
        draft.touch()
    SettingsStore(home).save(theme="light")
    assert [draft.exists() for draft in drafts] == [False, True]


def test_a_killed_programs_scratch_folder_is_cleared_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        (left := tmp_path / f"elbowroom-scratch-{ended.pid}-abc").mkdir()
    with scratch_folder() as ours, scratch_folder():
        assert Path(ours).exists()
        assert not left.exists()
