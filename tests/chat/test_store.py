import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from copy import deepcopy
from random import Random

import pytest

from elbowroom.app.chat.asking import RESTART, Piece
from elbowroom.app.chat.conversation import Conversation
from elbowroom.app.chat.export import as_markdown
from elbowroom.app.chat.store import Chat, ChatStore, Options, SetAside, Turn
from elbowroom.app.common.errors import Problem
from tests.support.commands import ROOT

WRITER = """
import sys, time
from pathlib import Path
from elbowroom.app.chat.store import Chat, ChatStore, Turn
from elbowroom.app.store.home import Home
store = ChatStore(Home(Path(sys.argv[1])))
while True:
    store.save(Chat("c", "Title"), [Turn("assistant", str(time.time()), id="t")])
    time.sleep(0.02)
"""


def saved(home, title, *texts, **more):
    chat = Chat(title=title, turns=[Turn("user", text) for text in texts], **more)
    store = ChatStore(home)
    store.save(chat, chat.turns)
    store.close()
    return chat


def test_a_chat_comes_back_whole(home):
    chat = saved(home, "T", "a\0b", "😀", options=Options("Be brief", sampling={"top_k": 3}), draft_images=("data:,",))
    assert ChatStore(home).load(chat.id) == chat


@pytest.mark.parametrize(("words", "titles"), [("", "BA"), ("STRASSE", "A"), ("100% one", "B"), ("_", ""), ("'", "")])
def test_search_needs_every_word_and_takes_each_literally(home, words, titles):
    saved(home, "A", "Straße one", updated=1)
    saved(home, "B", "one", "100%", updated=2)
    assert "".join(chat.title for chat in ChatStore(home).titles(words)) == titles


def answer(conversation, text, question=None, editing=None):
    if editing is not None:
        conversation.edit(editing)
    if question:
        conversation.draft = Turn("user", question)
    (conversation.ask if question else conversation.ask_again)("M")
    conversation.add([Piece(text, False)])
    conversation.end(None)


def test_two_instances_keep_each_others_turns(home):
    chat, stores = saved(home, "T", "first"), [ChatStore(home), ChatStore(home)]
    for number, conversation in enumerate([Conversation(store, store.load(chat.id)) for store in stores]):
        answer(conversation, str(number))
        stores[number].close()
    assert sorted(turn.text for turn in stores[0].load(chat.id).versions(1)) == ["0", "1"]


@pytest.mark.parametrize("seed", range(8))
def test_no_order_of_edits_regenerations_steps_and_failures_loses_a_message(home, seed):
    random, store = Random(seed), ChatStore(home)
    answer(conversation := Conversation(store, Chat()), "a.", "q.")
    said = {"a.", "q."}
    for step in range(25):
        turns, text, question = conversation.chat.turns, f"a{step}.", f"q{step}."
        match random.choice(["ask", "edit", "regenerate", "fail", "step"]):
            case "ask" | "edit" as kind:
                answer(conversation, text, question, random.randrange(0, len(turns), 2) if kind == "edit" else None)
                said |= {text, question}
            case "regenerate":
                answer(conversation, text)
                said.add(text)
            case "fail":
                before = deepcopy(conversation.chat)
                answer(conversation, "")
                assert conversation.chat == before
            case "step":
                conversation.show_turn(random.choice(conversation.chat.versions(random.randrange(len(turns)))).id)
        assert store.load(conversation.chat.id) == conversation.chat
    chat = store.latest()
    assert sorted(turn.text for _, turn in chat.every_turn()) == sorted(said)
    assert sorted(re.findall(r"^[aq]\d*\.$", as_markdown(chat), re.MULTILINE)) == sorted(said)
    assert all(store.titles(text) for text in said)


def test_half_an_answer_is_a_version_of_the_one_that_another_engine_writes(home):
    conversation = Conversation(store := ChatStore(home), Chat(draft="Why?"))
    conversation.ask("Old")
    conversation.add([Piece("Half", False), RESTART])
    conversation.name_writer("New")
    conversation.add([Piece("Whole", False)])
    conversation.end(None)
    versions = [(turn.model, turn.text, turn.note) for turn in store.latest().versions(1)]
    assert versions == [("Old", "Half", "Cut short"), ("New", "Whole", "")]


def test_a_deleted_chat_leaves_the_file(home):
    store = ChatStore(home)
    store.delete(saved(home, "T", "a private matter").id)
    assert store.titles() == []
    assert b"private" not in store.path.read_bytes()


def test_a_newer_file_is_left_as_it_is(home):
    saved(home, "T", "text")
    store = ChatStore(home, (heard := []).append)
    with closing(sqlite3.connect(store.path)) as file:
        file.execute("PRAGMA user_version = 99")
    before = store.path.read_bytes()
    store.save(Chat(title="New"))
    with pytest.raises(Problem, match="newer Elbowroom"):
        store.titles()
    store.close()
    assert "newer Elbowroom" in heard[0].what
    assert store.path.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda raw: b"not a database" * 99, lambda raw: raw[:4096] + b"\xff" * 20480])
def test_a_damaged_file_is_kept_and_a_new_one_started(home, damage):
    saved(home, "Old", "text")
    store = ChatStore(home, (heard := []).append)
    store.path.write_bytes(damaged := damage(store.path.read_bytes()))
    store.save(Chat(title="New"))
    assert [chat.title for chat in store.titles()] == ["New"]
    assert isinstance(heard[0], SetAside)
    assert [path.read_bytes() for path in home.root.glob("chats.sqlite.damaged-*")] == [damaged]


def test_a_kill_keeps_what_was_being_written(home):
    store = ChatStore(home)
    with subprocess.Popen([sys.executable, "-c", WRITER, str(home.root)], cwd=ROOT) as writer:
        try:
            while not store.titles() and writer.poll() is None:
                time.sleep(0.05)
            first = store.load("c").turns[0].text
            while store.load("c").turns[0].text == first and writer.poll() is None:
                time.sleep(0.05)
        finally:
            writer.kill()
    assert float(store.load("c").turns[0].text) > float(first)


def test_quitting_during_an_edit_keeps_the_draft_behind_it(home):
    store = ChatStore(home)
    conversation = Conversation(store, Chat(title="T", turns=[Turn("user", "Hi"), Turn("assistant", "Hello")]))
    conversation.draft = Turn("user", "Later", images=("data:,",))
    conversation.edit(0)
    kept = store.latest()
    store.close()
    assert (kept.draft, kept.draft_images) == ("Hi\nLater", ("data:,",))
