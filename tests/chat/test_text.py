import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from elbowroom.app.chat.export import as_markdown, export_chat
from elbowroom.app.chat.markdown import GrowingMarkdown
from elbowroom.app.chat.store import Chat, Turn
from elbowroom.app.store.schema import load
from tests.support.chatting import ANSWER, long_chat

MARKUP = [
    '<img src="picture.png">',
    "![a](http://127.0.0.1:9/a.png)",
    "[a](notes.txt)",
    '[a](http://127.0.0.1:9/"><img>)',
    "<style>p {}</style>",
    "&lt;img&gt;",
]
SCRAPS = [
    *MARKUP,
    "\n",
    "\n\n",
    "```",
    "```py\n",
    "- ",
    "1. ",
    "  ",
    "> ",
    "# ",
    "|a|b|\n",
    "|-|-|",
    "**",
    "word ",
    "---",
]
texts = st.lists(st.sampled_from(SCRAPS), max_size=25).map("".join)
TAGS = r"p|h\d|[ou]l|li|blockquote|table|thead|tbody|t[rhd]|strong|em|s|code|br|hr|a|var|div"
OURS = rf'</?({TAGS})( (?!href)\w+="\w*"| href="http[^"<>]*")*>'


def contents(parts):
    return [(part.content, part.language) for part in parts]


@given(texts)
def test_only_our_own_tags_are_written(text):
    html = "".join(part.content for part in GrowingMarkdown().parts(text) if part.language is None)
    assert "<" not in re.sub(OURS, "", html)


@given(texts, st.integers(1, 9))
def test_a_streamed_text_ends_as_it_would_if_read_whole(text, step):
    growing = GrowingMarkdown()
    for end in range(0, len(text), step):
        growing.parts(text[:end])
    assert contents(growing.parts(text)) == contents(GrowingMarkdown().parts(text))


def test_code_is_lifted_out_of_a_list_that_then_goes_on():
    _, code, rest, _ = GrowingMarkdown().parts(ANSWER)
    assert (code.language, code.content[:9]) == ("python", "def lines")
    assert rest.content.startswith('<ol start="2"><li>')


@pytest.mark.parametrize("text", MARKUP)
def test_an_export_keeps_markup_as_text(text):
    turns = [Turn("assistant", "```\n<b>cut short"), Turn("assistant", text, text)]
    html = MarkdownIt().render(as_markdown(Chat(title=text, turns=turns)))
    assert not re.search("<(img|style)", html)
    assert "<code>&lt;b&gt;cut short\n</code>" in html


@pytest.mark.parametrize("text", ["If $a<b$, <i>", "- x\n  \\[\n  a<b\n  \\]\n  <i>", "|h|\n|-|\n|$a<b$ <i>|"])
def test_an_export_does_not_spoil_a_formula(text):
    exported = as_markdown(Chat(turns=[Turn("assistant", text)]))
    assert text.replace("a<b", "a< b").replace("<i>", "\\<i>") in exported


def test_both_exports_hold_every_version(tmp_path):
    question, red, blue = Turn("user", "Colour?"), Turn("assistant", "Red"), Turn("assistant", "Blue", version=2)
    chat = Chat(title="T", turns=[question, blue], other_versions={question.id: [red], red.id: [Turn("user", "Why?")]})
    assert as_markdown(chat).strip().split("\n\n")[3:] == [
        "## Model (message 2, version 2 of 2)",
        "Blue",
        "# Branch 1: another version of message 2 in the chat above",
        "## Model (message 2, version 1 of 2)",
        "Red",
        "## You (message 3)",
        "Why?",
    ]
    export_chat(chat, path := tmp_path / "chat.json")
    assert load(Chat, json.loads(path.read_text())) == chat


def test_json_holds_everything(tmp_path):
    export_chat(chat := long_chat(2), path := tmp_path / "chat.json")
    saved = json.loads(path.read_text())
    assert (saved["format"], saved["turns"][1]["text"], saved["turns"][1]["decode_tps"]) == (
        4,
        chat.turns[1].text,
        38.2,
    )
