"""Edits an answer or deletes a message, and hangs the later messages back into the conversation's tree.

The versions of a message always have one role, and an answer always follows a question.
"""

from dataclasses import replace

from elbowroom.app.chat.store import Chat, Turn, oldest_first

_Tree = dict[str, list[Turn]]  # The turns that follow each turn, by its id.


def with_edited_answer(chat: Chat, index: int, text: str) -> Chat:
    """Return the chat with a new version of an answer. The later messages now follow that version.

    The model's thinking and the measured figures stay with the words that the model wrote.
    """
    tree, original = chat.following(), chat.turns[index]
    edited = Turn("assistant", text, model=original.model, edited=True)
    _append(tree, _id_before(chat, index), [edited])
    _append(tree, edited.id, tree.pop(original.id, []))
    return _rebuilt(chat, tree, edited.id if original is chat.turns[-1] else chat.turns[-1].id)


def without_message(chat: Chat, index: int) -> Chat:
    """Return the chat without the shown version of a message. A question takes its answers with it.

    No later message is lost. Those after an answer follow another version of it, if there is one.
    """
    tree, gone, before = chat.following(), chat.turns[index], _id_before(chat, index)
    place = tree[before].index(gone)
    del tree[before][place]
    others = tree[before]
    neighbour = others[max(place - 1, 0)].id if others else before
    later = []
    for turn in tree.pop(gone.id, []):
        later += tree.pop(turn.id, []) if turn.role == "assistant" else [turn]
    _append(tree, neighbour if gone.role == "assistant" else before, later)
    kept = {turn.id for turns in tree.values() for turn in turns}
    last = chat.turns[-1].id
    return _rebuilt(chat, tree, last if last in kept else neighbour)


def _id_before(chat: Chat, index: int) -> str:
    return chat.turns[index - 1].id if index else ""


def _append(tree: _Tree, follows: str, turns: list[Turn]) -> None:
    """Add turns as the newest versions of the message after `follows`."""
    present = tree.get(follows, [])
    first = max((turn.version for turn in present), default=0) + 1
    tree[follows] = [*present, *(replace(turn, version=number) for number, turn in enumerate(turns, first))]


def _rebuilt(chat: Chat, tree: _Tree, shown: str) -> Chat:
    new = replace(chat, turns=[], other_versions={key: oldest_first(turns) for key, turns in tree.items() if turns})
    new.show_turn(shown)
    # What the model did not see stays unseen, and what it sees begins with a question.
    ids = [turn.id for turn in new.turns]
    first_sent = chat.turns[chat.left_out].id if chat.left_out < len(chat.turns) else ""
    limit = ids.index(first_sent) if first_sent in ids else chat.left_out
    starts = [index for index, turn in enumerate(new.turns) if turn.role == "user"]
    new.left_out = max(start for start in (0, *starts, len(ids)) if start <= limit)
    return new
