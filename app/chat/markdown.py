"""Turns an answer's Markdown into code blocks and safe HTML, which has only fixed tags around escaped text."""

import re
from dataclasses import dataclass
from functools import cache
from html import escape
from typing import TYPE_CHECKING

from elbowroom.app.common.text import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_PART_SIZE = 800  # After this many characters of HTML, the next block starts a part of its own.
_WEB_ADDRESS = re.compile(r"https?://[^\s/]", re.IGNORECASE)
_TABLE = ' border="1" cellspacing="0" cellpadding="6"'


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
    return MarkdownIt("js-default", {"breaks": True, "maxNesting": 40}).disable("reference")


class GrowingMarkdown:
    """Parses a text as it grows, reading only its end again each time."""

    def __init__(self) -> None:
        self._settled_text = ""
        self._settled: list[MarkdownPart] = []

    def parts(self, text: str) -> list[MarkdownPart]:
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled = "", []
        rest = text[len(self._settled_text) :]
        fresh = _parts(parser().parse(printable(rest)))
        parts = self._settled + fresh
        # An unfinished line can still join the block before it, so only whole lines settle anything.
        whole = rest.count("\n") - 1  # A table also takes two lines to recognise.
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

    for token in tokens:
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
        else:
            html += "<hr>" if token.type == "hr" else _inline(token.children or [])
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
        else:
            html += "<br>" if token.tag == "br" else escape(printable(token.content))
    return html
