"""Turns an answer's Markdown into code blocks and safe HTML, which has only fixed tags around escaped text.

A formula is its exact source in a <var> tag.
"""

import re
from dataclasses import dataclass
from functools import cache
from html import escape, unescape
from typing import TYPE_CHECKING

from elbowroom.app.chat.formulas import ParseState, add_rules, is_display, undecided_line
from elbowroom.app.common.text import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_PART_SIZE = 800  # After this many characters of HTML, the next block starts a part of its own.
_WEB_ADDRESS = re.compile(r"https?://[^\s/]", re.IGNORECASE)
_TABLE = ' border="1" cellspacing="0" cellpadding="6"'
_ENDS = ("</div>", "</p>")
_DISPLAY = "\x02"  # This marks a formula that may have a line of its own. Answers are cleared of control characters.
# A display ends its lines itself, and keeps the full stop or comma that follows it.
_DISPLAYED = re.compile(f"(?:<br>)?{_DISPLAY}(<var>[^<]*</var>[.,;]?) *(?:<br>)?")
FORMULA = re.compile("<var>([^<]*)</var>")


@dataclass(frozen=True)
class MarkdownPart:
    content: str
    language: str | None = None  # None for HTML
    line: int | None = None  # This is the part's first line in the text, if parsing can start afresh there.


def is_web_address(address: str) -> bool:
    return bool(_WEB_ADDRESS.match(address))


@cache
def parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # A reference can change what came before it, which a text that is read as it grows cannot allow.
    made = MarkdownIt("js-default", {"breaks": True, "maxNesting": 40}).disable("reference").use(add_rules)
    made.parse("*Ready*")  # It compiles its rules on first use, which two threads must not share.
    return made


def formulas_in(html: str) -> list[str]:
    return [unescape(source) for source in FORMULA.findall(html)]


class GrowingMarkdown:
    """Parses a text as it grows, reading only its end again each time."""

    def __init__(self) -> None:
        self._settled_text = ""
        self._settled: list[MarkdownPart] = []

    def parts(self, text: str, is_growing: bool = False) -> list[MarkdownPart]:
        """Return the text's parts. While it `is_growing`, a formula that has not ended yet shows as an ellipsis."""
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled = "", []
        rest = text[len(self._settled_text) :]
        clean = printable(rest).replace("\ufffc", "")  # Qt takes this character for an object, such as a formula.
        fresh = _parts(parser().parse(clean, {"parse": ParseState(is_growing)}))
        parts = self._settled + fresh
        # An unfinished line can still join the block before it, so only whole lines settle anything.
        whole = min(rest.count("\n") - 1, undecided_line(clean))  # A table also takes two lines to recognise.
        starts = [(index, part.line) for index, part in enumerate(fresh) if part.line and part.line < whole]
        if starts:
            index, line = starts[-1]
            self._settled_text += "\n".join(rest.split("\n", line)[:line]) + "\n"
            self._settled = self._settled + fresh[:index]
        return parts


def _parts(tokens: "list[Token]") -> list[MarkdownPart]:
    """Split the tokens into HTML and code.

    Code inside a list is lifted out, so that it too can be copied, and the list goes on after it.
    """
    parts: list[MarkdownPart] = []
    html, written = "", 0  # how many of the open tags are in `html`
    start: int | None = 0
    opened: list[Token] = []
    numbers: list[int] = []  # This holds the current item's number in each open list.

    def end_part() -> None:
        nonlocal html, written, start
        if html:
            parts.append(MarkdownPart(html, line=start))
        html, written, start = "", 0, None

    for index, token in enumerate(tokens):
        line = token.map[0] if token.map and not token.level else None
        if token.type in ("fence", "code_block"):
            end_part()
            parts.append(MarkdownPart(token.content.removesuffix("\n"), "".join(token.info.split()[:1])[:30], line))
            continue
        if line is not None and (not html or start is None or len(html) > _PART_SIZE):
            end_part()
            start = line
        if token.nesting < 0:
            if written == len(opened):
                html += "" if token.hidden else f"</{token.tag}>"
                written -= 1
            if opened.pop().tag in ("ol", "ul"):
                numbers.pop()
        elif token.nesting > 0:
            if token.tag in ("ol", "ul"):
                numbers.append(int(token.attrs.get("start", 1)) - 1)
            elif token.tag == "li":
                numbers[-1] += 1
                if written < len(opened):
                    html += f'<{opened[-1].tag} start="{numbers[-1]}">'
            opened.append(token)
            html += "" if token.hidden else f"<{token.tag}{_attributes(token)}>"
            written = len(opened)
        elif token.type == "hr":
            html += "<hr>"
        else:
            words, before = _inline(token.children or []), tokens[index - 2].type if index > 1 else ""
            if opened[-1].tag == "p":
                # A formula's lines are a paragraph of their own, and in a tight list paragraphs have no tags.
                is_joined = opened[-1].hidden and before == "paragraph_close"
                words = _with_displays("<br>" * is_joined + words, before == "list_item_open", html.endswith(_ENDS))
            html += words.replace(_DISPLAY, "")
    end_part()
    return parts


def _attributes(token: "Token") -> str:
    if token.tag in ("th", "td"):
        return f' align="{escape(str(token.attrs.get("style", "left")).rpartition(":")[2])}"'
    return {"table": _TABLE, "ol": f' start="{int(token.attrs.get("start", 1))}"'}.get(token.tag, "")


def _inline(tokens: "list[Token]") -> str:
    html, link_end = "", ""
    for token in tokens:
        address = str(token.attrs.get("href") or token.attrs.get("src") or "")
        if token.type == "link_open":
            html += f'<a href="{escape(address)}">' if is_web_address(address) else ""
            link_end = "</a>" if is_web_address(address) else f" ({escape(address)})"
        elif token.type == "link_close":
            html += link_end
        elif token.type == "image":
            html += f"[Image, not loaded: {escape(printable(token.content))} {escape(address[:200])}]"
        elif token.nesting:
            html += f"<{token.tag}>" if token.nesting > 0 else f"</{token.tag}>"
        elif token.type == "code_inline":
            html += f"<code>{escape(token.content)}</code>"
        elif token.type == "formula":
            html += _DISPLAY * (is_display(token.content) and not token.level) + f"<var>{escape(token.content)}</var>"
        elif token.type == "unclosed_formula":
            html += escape(token.content).replace("\n", "<br>")
        else:
            html += "<br>" if token.tag == "br" else escape(printable(token.content).replace("\ufffc", ""))
    return html


def _with_displays(words: str, opens_item: bool, is_after_block: bool) -> str:
    """Give each display formula of a paragraph a block of its own, unless a list's marker stands before it."""
    first, *rest = _DISPLAYED.split(words.removeprefix(_DISPLAY) if opens_item else words)
    if is_after_block and first.startswith("<br>"):
        first = f"<p>{first.removeprefix('<br>')}</p>"
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return first + "".join(f"<div>{formula}</div>{after and f'<p>{after}</p>'}" for formula, after in pairs)
