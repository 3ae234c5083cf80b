"""The samples are of formats 1 and 2. Never change one: a new format gets a new one."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.history import store as store_module
from elbowroom.app.history.record import RequestRecord, setup_of
from elbowroom.app.history.recorder import HistoryRecorder
from elbowroom.app.history.slowdown import slower_than_before
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.history.wording import HistoryReader
from tests.history.records import EMBEDDER, GAME, OTHER_MODEL, SETUP, embeddings, requests
from tests.support.commands import ROOT, eventually
from tests.support.machines import machine, plan

WRITER = """
import sys
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.store.home import Home
from tests.history.records import requests
for _ in range(int(sys.argv[1])):
    HistoryStore(Home.default()).add(requests(0, 1, 2))
"""


@pytest.fixture
def store(home):
    return HistoryStore(home)


def stored(store):
    return [record for _, record in store.after()]


def run_sql(store, script):
    with closing(sqlite3.connect(store.path)) as file:
        file.executescript(script)


def test_the_sample_opens_whole(store):
    run_sql(store, Path(ROOT, "tests/store/samples/history.sql").read_text())
    figures = (500, 100, 200, 7, 900.0, 40.0, 0.5, 600 << 20)
    assert stored(store) == [RequestRecord(SETUP, 1700000000.5, "curl", "answered", True, True, *figures, "make", GAME)]


def test_the_first_format_is_upgraded_by_a_write_and_loses_nothing(store):
    run_sql(store, Path(ROOT, "tests/store/samples/history.sql").read_text())
    old = stored(store)
    store.add(new := embeddings(1, requests=7))
    assert stored(store) == old + new


def test_the_second_sample_opens_whole(store):
    run_sql(store, Path(ROOT, "tests/store/samples/history-2.sql").read_text())
    (record,) = stored(store)
    figures = {"engine_timed": False, "prompt_tokens": 500, "prefill_tps": 900.0, "requests": 25}
    assert record == RequestRecord(EMBEDDER, 1700000000.5, "curl", **figures)
    assert (record.setup.vram, record.setup.ram) == (0, 300 << 20)


def test_each_load_keeps_its_memory_which_is_no_change_of_settings(store, home):
    one, other = (replace(SETUP, vram=4 << 30, ram=size << 20) for size in (200, 900))
    store.add(requests(1, 40, 40, 40) + requests(1, 40, setup=one) + requests(0, 20, 20, 20, setup=other))
    assert [each.setup.ram for each in stored(store)[2:5]] == [None, 200 << 20, 900 << 20]
    assert "the settings are the same" in slower_than_before(stored(store)).detail
    (model,) = HistoryReader(home).models(Job())
    assert ([day.changes for day in model.days], "4.0 GiB VRAM + 900 MiB RAM" in model.headline) == (["", ""], True)


def test_a_flood_of_embeddings_is_summed_up_and_loses_no_request(store, home):
    recorder, flood = HistoryRecorder(home), embeddings(5000, prefill_tps=100.0) + embeddings(5000, prefill_tps=300.0)
    recorder.add({0: (chat := requests(0, 40)[0])})
    recorder.add(dict(enumerate(flood, 1)))
    recorder.wait(60)
    first, summed = stored(store)
    assert (first, summed.requests, summed.prompt_tokens) == (chat, 10_000, 1_000_000)
    assert summed.prefill_tps == pytest.approx(150)


def test_other_roles_have_a_bound_of_their_own(store):
    store.add(chats := requests(1, 40, 41))
    store.add(embeddings(102_000))
    kept = stored(store)
    assert (kept[:2], len(kept)) == (chats, 2 + store_module.KEPT_OF_HELPERS)


def test_what_is_added_comes_back_and_only_the_user_can_read_it(store):
    assert (stored(store), store.clear(), store.path.exists()) == ([], 0, False)
    store.add(added := requests(1, 40, None) + requests(0, 9, setup=OTHER_MODEL, programs=None))
    assert stored(store) == added
    assert store.recent(SETUP.model_key) == added[:2]
    assert os.name == "nt" or store.path.stat().st_mode & 0o077 == 0


def test_a_busy_day_does_not_hide_the_day_before(store):
    store.add(requests(3, 40, 40) + requests(0, *[20] * 500))
    assert [each.decode_tps for each in store.recent(SETUP.model_key)] == [40] * 2 + [20] * 120


def test_the_oldest_go_at_the_bound(store):
    store.add(requests(1, 1, setup=OTHER_MODEL) + requests(0, *range(1, 101_001)))
    speeds = [record.decode_tps for _, record in store.after()]
    assert (len(speeds), speeds[-1]) == (100_000, 101_000)


def test_clearing_leaves_no_trace_and_a_reader_notices(store, home):
    store.add(requests(1, 40, 41, client="telltale"))
    reader = HistoryReader(home)
    assert len(reader.models(Job())) == 1
    assert store.clear() == 2
    assert b"telltale" not in store.path.read_bytes()
    store.add(requests(0, 9, 9, 9, setup=OTHER_MODEL))
    assert [(each.name, each.days[0].cells[1]) for each in reader.models(Job())] == [("Qwen 2B Q4_K_M", "3")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda store: store.path.write_bytes(b"not a database" * 100),
        lambda store: os.truncate(store.path, 5000),
        lambda store: run_sql(store, "DROP TABLE setups"),
        lambda store: run_sql(store, "UPDATE requests SET decode_tps = 'fast'"),
        lambda store: run_sql(store, "UPDATE requests SET client = CAST(x'ff' AS TEXT)"),
        lambda store: run_sql(store, "UPDATE setups SET details = '[1'"),
    ],
)
def test_a_damaged_history_is_set_aside(store, damage):
    store.add(requests(1, 40))
    damage(store)
    content = store.path.read_bytes()
    with pytest.raises(Problem, match="damaged"):
        stored(store)
    assert [each.read_bytes() for each in store.path.parent.glob("history.sqlite.damaged-*")] == [content]
    store.add(new := requests(0, 41))
    assert stored(store) == new


def test_a_newer_history_is_left_as_it_is(store):
    run_sql(store, "PRAGMA user_version = 99")
    content = store.path.read_bytes()
    for use in (lambda: stored(store), store.clear, lambda: store.add(requests(0, 1))):
        with pytest.raises(Problem, match="newer Elbowroom"):
            use()
    assert store.path.read_bytes() == content


def test_two_instances_lose_nothing_and_a_kill_damages_nothing(store):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, "20"], cwd=ROOT) for _ in range(2)]
    assert [each.wait() for each in writers] == [0, 0]
    assert len(stored(store)) == 80
    size = store.path.stat().st_size
    with subprocess.Popen([sys.executable, "-c", WRITER, "1000000"], cwd=ROOT) as writer:
        try:
            eventually(lambda: store.path.stat().st_size > size)
        finally:
            writer.kill()
    assert len(stored(store)) in range(80, 2_000_000, 2)


def test_what_could_not_be_written_goes_in_with_the_next_request(store, home, monkeypatch):
    monkeypatch.setattr(store_module, "_LOCK_WAIT", 0.01)
    recorder, (first, second) = HistoryRecorder(home), requests(0, 1, 2)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        recorder.add({1: first})
        recorder.wait(60)
    recorder.add({1: first, 2: second})
    recorder.wait(60)
    assert stored(store) == [first, second]


def test_words_among_the_users_own_flags_are_not_kept():
    flags = ("--chat-template", "my secret", "--top-k", "20")
    settings = dict(setup_of(plan("qwen3-1.7b", machine(), flags=flags), "ours").settings)
    assert settings["flags"] == "--chat-template … --top-k 20"
    assert "secret" not in json.dumps(settings)
