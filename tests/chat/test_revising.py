from dataclasses import replace
from datetime import date, datetime
from itertools import pairwise
from random import Random

import pytest

from elbowroom.app.chat.asking import RESTART, Answer, Piece
from elbowroom.app.chat.conversation import Conversation, speeds_text
from elbowroom.app.chat.export import as_markdown
from elbowroom.app.chat.listing import ChatSummary, grouped, marked
from elbowroom.app.chat.store import Chat, ChatStore, Turn
from elbowroom.app.engine.reading import Reading
from tests.chat.test_store import answer, saved


def talk(store, *questions):
    conversation = Conversation(store, Chat())
    for question in questions:
        answer(conversation, f"to {question}", question)
    return conversation


def texts(chat):
    return [turn.text for turn in chat.turns]


def every_text(chat):
    return {turn.text for _, turn in chat.every_turn()}


def test_an_edited_answer_keeps_the_later_messages_and_claims_no_figures(home):
    conversation = talk(store := ChatStore(home), "one", "two")
    original = replace(conversation.chat.turns[1], reasoning="Hm", tokens=9, decode_tps=30.0)
    conversation.chat.turns[1] = original
    conversation.edit_answer(1, "Blue")
    chat = store.load(conversation.chat.id)
    assert (texts(chat), chat.versions(1)[0]) == (["one", "Blue", "two", "to two"], original)
    assert (speeds_text(chat.turns[1]), chat.turns[1].reasoning) == ("Edited by you", "")
    assert "Blue\n\n*Edited by you*" in as_markdown(chat)


def test_a_deleted_question_leaves_the_file_and_the_title_with_all_of_its_answers(home):
    conversation = talk(store := ChatStore(home), "my secret")
    answer(conversation, "secret again")
    answer(conversation, "fine", "two")
    before = store.load(conversation.chat.id)
    conversation.delete_message(0)
    assert (store.titles("secret"), b"secret" in store.path.read_bytes()) == ([], False)
    assert (texts(chat := store.load(before.id)), chat.title) == (["two", "fine"], "two")
    conversation.undo_deletion()
    assert store.load(before.id) == before


@pytest.mark.parametrize(("index", "left_out"), [(0, 0), (1, 1), (2, 2), (3, 2), (4, 2)])
def test_a_deletion_changes_nothing_in_what_is_left_out(home, index, left_out):
    conversation = talk(ChatStore(home), "one", "two", "three")
    conversation.chat.left_out = 2
    conversation.delete_message(index)
    assert conversation.chat.left_out == left_out


def test_a_chat_that_comes_back_before_its_deletion_was_written_is_whole(home):
    conversation = talk(store := ChatStore(home), "one")
    store.delete(conversation.chat.id)
    conversation.save_everything()
    assert store.load(conversation.chat.id) == conversation.chat


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_changes_keeps_a_valid_tree_and_deletes_only_what_was_asked(home, seed):
    random, conversation = Random(seed), talk(store := ChatStore(home), "start")
    chat = conversation.chat
    for step in range(60):
        before, index = every_text(chat), random.randrange(len(chat.turns) or 1)
        action = random.choice(["ask", "ask", "again", "edit", "delete", "undo", "step", "leave out"])
        if action == "ask" or not chat.turns:
            answer(conversation, f"a{step}", f"q{step}")
        elif action == "again":
            answer(conversation, f"a{step}")
        elif action == "edit" and chat.turns[index].role == "user":
            answer(conversation, f"a{step}", f"q{step}", index)
        elif action == "edit":
            conversation.edit_answer(index, f"e{step}")
        elif action == "step":
            conversation.show_turn(random.choice(chat.versions(index)).id)
        elif action == "leave out" and chat.turns[index].role == "user":
            chat.left_out = index
            conversation.save()
        elif action in ("delete", "undo"):
            shown, gone = (texts(chat), chat.left_out), chat.turns[index]
            answers = {turn.text for turn in chat.following().get(gone.id, []) if turn.role == "assistant"}
            conversation.delete_message(index)
            assert before - every_text(chat) == {gone.text, *answers}
            if action == "undo":
                conversation.undo_deletion()
                assert (every_text(chat), (texts(chat), chat.left_out)) == (before, shown)
            before = set()
        assert before <= every_text(chat)
        assert all(len({turn.role for turn in turns}) == 1 for turns in chat.following().values())
        assert all(turn.role == "user" for turn in chat.turns[chat.left_out :][:1])
        assert all("user" in (one.role, other.role) for one, other in pairwise(chat.turns))
        assert store.load(chat.id) == chat if chat.turns else not store.titles()


def test_a_continued_answer_adds_up_its_tokens_and_names_both_writers(home):
    conversation = talk(ChatStore(home), "one")
    conversation.chat.turns[1] = begun = Turn("assistant", "A", model="M", tokens=5, note="Cut off")
    conversation.go_on("N")
    conversation.end(None, "Cut short")
    assert conversation.chat.turns[1] == begun
    conversation.go_on("N")
    conversation.add([Piece(" b", False), RESTART, Piece(" c", False)])
    conversation.end(Answer(Reading(0, 0.0), earlier_tokens=3))
    assert [turn.text for turn in conversation.chat.versions(1)] == ["A b", "A c"]
    last = conversation.chat.turns[1]
    assert (last.tokens, last.model, last.note) == (8, "M, then N", "")


def test_the_list_is_grouped_by_local_days_with_the_pinned_first():
    moments = [(3, 10, 0, 1), (3, 9, 23, 59), (3, 3, 0, 0), (3, 2, 23, 59), (1, 5, 12, 0), (1, 1, 12, 0)]
    chats = [ChatSummary("", "", datetime(2025, *each).timestamp(), each[:2] == (1, 1)) for each in moments]
    names = [name for name, _ in grouped(chats, date(2025, 3, 10))]
    assert names == ["Pinned", "Today", "Yesterday", "Previous 7 days", "Previous 30 days", "January 2025"]


@pytest.mark.parametrize(
    ("text", "search", "hits"),
    [
        ("Maß " * 90 + "an der\nStraße <b>", "STRASSE", ["Straße"]),
        ("😀" * 50 + "灯台はどこ", "灯台", ["灯台"]),
        ("İ" * 40 + " one two, one", "two one", ["one", "two", "one"]),
    ],
    ids=["longer when folded", "no spaces", "two words"],
)
def test_an_excerpt_begins_near_the_match_and_marks_it(home, text, search, hits):
    saved(home, "T", "one", text)
    (found,) = ChatStore(home).titles(search)
    runs = marked(found.excerpt, search.casefold().split())
    assert ([run for run, hit in runs if hit], len(runs[0][0]) <= 17) == (hits, True)
