"""Exports a conversation, as JSON with everything in it or as Markdown to read."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from elbowroom.app.chat.conversation import settings_text, speeds_text
from elbowroom.app.chat.forecast import attachment_label
from elbowroom.app.chat.markdown import parser
from elbowroom.app.chat.store import FORMAT, Chat, Turn
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import count_text
from elbowroom.app.store.files import write_atomically

_TAG_START = re.compile("<(?=[A-Za-z/!?])")
_ACTS = re.compile(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|(<(?=[A-Za-z/!?])|!(?=\[))")


def export_chat(chat: Chat, path: Path) -> None:
    text = json.dumps({"format": FORMAT, **asdict(chat)}, indent=1) if path.suffix == ".json" else as_markdown(chat)
    write_atomically(path, text.encode())


def file_name(title: str, suffix: str) -> str:
    return ("-".join(re.findall(r"\w+", title))[:50] or "chat") + suffix


def as_markdown(chat: Chat) -> str:
    """Write the shown conversation first, and then each other version as a branch with its later messages."""
    blocks = [f"# {_inert(chat.title)}"]
    if settings := settings_text(chat.options):
        blocks.append(f"*{_inert(settings)}*")
    if chat.options.system_prompt:
        blocks += ["## System prompt", _inert(chat.options.system_prompt)]
    following = chat.following()
    # Each has a heading, the number of its first message, the id of the turn before that, and its turns.
    branches = [("", 1, "", chat.turns)]
    for branch, (heading, first, follows, turns) in enumerate(branches):  # the list grows as branches are found
        blocks.append(heading)
        for number, turn in enumerate(turns, first):
            versions = following[follows]
            version = f", version {versions.index(turn) + 1} of {len(versions)}" if len(versions) > 1 else ""
            blocks += _turn_blocks(turn, f" (message {number}{version})" if chat.other_versions else "")
            for other in versions if not branch or number > first else ():
                if other is not turn:
                    origin = f"branch {branch}" if branch else "the chat above"
                    title = f"# Branch {len(branches)}: another version of message {number} in {origin}"
                    branches.append((title, number, follows, _newest_path(other, following)))
            follows = turn.id
    return "\n\n".join(filter(None, blocks)) + "\n"


def _newest_path(first: Turn, following: dict[str, list[Turn]]) -> list[Turn]:
    path = [first]
    while versions := following.get(path[-1].id):
        path.append(versions[-1])
    return path


def _turn_blocks(turn: Turn, place: str) -> list[str]:
    writer = "You" if turn.role == "user" else _inert(turn.model) or "Model"
    blocks = [f"## {writer}{place}"]
    if turn.images:
        blocks.append(f"*{count_text(len(turn.images), 'image')}, kept in the JSON export*")
    for attachment in turn.attachments:
        blocks += [f"### Attached: {_inert(attachment_label(attachment))}", _fenced(attachment.text)]
    if turn.reasoning:
        blocks.append("\n".join(f"> {line}" for line in _inert(turn.reasoning.strip()).split("\n")))
    blocks.append(_inert(turn.text))
    if speeds := speeds_text(turn):
        blocks.append(f"*{speeds}*")
    return blocks


def _fenced(text: str) -> str:
    """Put text in a code fence that is longer than any inside it, so that the text cannot end it."""
    text = printable(text)
    fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", text)), default=3)
    return f"{fence}\n{text}\n{fence}"


def _inert(text: str) -> str:
    """Escape HTML and images outside code, so that a viewer shows them as the window does."""
    lines = printable(text).split("\n")
    code: set[int] = set()
    for token in parser().parse(printable(text)):
        for formula in (each.content for each in token.children or () if each.type == "formula"):
            # A backslash would spoil the formula. A space means nothing to TeX, and ends the markup just as well.
            for number in range(*token.map or (0, 0)):
                for part in formula.split("\n") if "<" in formula else ():
                    lines[number] = lines[number].replace(part, _TAG_START.sub("< ", part))
        if token.type in ("fence", "code_block") and token.map:
            code.update(range(*token.map))
            last = lines[token.map[1] - 1].strip()
            closed = token.map[1] - token.map[0] > 1 and last.startswith(token.markup) and len(set(last)) == 1
            # An open fence would swallow the next message.
            if token.type == "fence" and not token.level and not closed:
                lines.append(token.markup)
    return "\n".join(line if number in code else _ACTS.sub(_escaped, line) for number, line in enumerate(lines))


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[2]}" if found[2] else found[0]
