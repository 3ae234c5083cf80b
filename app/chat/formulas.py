"""Finds the formulas in an answer, and tells them from prices, shell variables and escaped brackets.

The rules for markdown-it keep Markdown's own syntax out of a formula, whose token holds its exact source.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

_ENVIRONMENT = (
    r"(?:equation|displaymath|align(?:at|ed)?|flalign|gather(?:ed)?|multline|eqnarray|split|d?cases|array"
    r"|[pbBvV]?matrix)\*?"
)
_OPENER = re.compile(rf"\$\$?|\\[(\[]|\\begin\{{{_ENVIRONMENT}\}}")
_CODE_ESCAPE_OR_OPENER = re.compile(rf"(?<!`)(`++).*?(?<!`)\1(?!`)|(?P<opener>{_OPENER.pattern})|\\.")
# A body ends at code or at the next opener of its kind, so a text full of openers is still read in linear time.
# Before 3.11.5, Python gets a possessive group wrong, and an atomic one right: python/cpython#106052.
_BODIES = {
    "$": (r"(?>(?:\\text\{[^{}`\n]*+(?:\}|\Z)|[^\\$`]|\\.)*)", "$"),
    "$$": (r"(?>(?:[^\\$`]|\\.|\$(?!\$))*)", "$$"),
    "\\(": (r"(?>(?:[^\\`]|\\[^()])*)", "\\)"),
    "\\[": (r"(?>(?:[^\\`]|\\[^\[\]])*)", "\\]"),
}
_TEX = re.compile(r"\\[a-zA-Z]|\^|_\{")
_SIGN = re.compile(rf"{_TEX.pattern}|=")
_FUNCTION = re.compile(r"\b(?:(?:arc)?(?:sin|cos|tan)h?|log|ln|exp|lim|max|min|mod|det|gcd|d[a-z])\b")
_WORDS = re.compile(r"[^\W\d_]{2}[,.:;!?]?\s+\w|\w[,.:;!?]?\s+[^\W\d_]{2}|[\u2e80-\ud7ff]|\*\*|://|\"")
_LONG_WORD = re.compile(r"[^\W\d_][a-z\xdf-\xff\u0430-\u044f]{3}")
_LONGEST_WAIT = 4000  # An unclosed formula is held back for at most this many characters.
_PIPE = "\x01"  # This stands for a formula's | while tables are split. Answers are cleared of control characters.


@dataclass
class ParseState:
    """Holds what the rules share during one parse."""

    is_growing: bool = False
    last_words: "list[Token] | None" = None  # These are the tokens that more text would join.


@dataclass(frozen=True)
class _Span:
    opener: str
    body: str
    start: int
    end: int
    is_closed: bool


def is_display(source: str) -> bool:
    return source.startswith(("$$", "\\[", "\\begin"))


def without_delimiters(source: str) -> str:
    size = 0 if source.startswith("\\begin") else 2 if source.startswith(("$$", "\\")) else 1
    return source[size : len(source) - size]


def add_rules(parser: "MarkdownIt") -> None:
    parser.core.ruler.before("block", "hide_pipes", _hide_pipes)
    parser.core.ruler.after("block", "after_blocks", _after_blocks)
    parser.block.ruler.before("lheading", "formula", _formula_lines, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "formula", _formula)


def _span(text: str, start: int) -> _Span | None:
    if not (found := _OPENER.match(text, start)):
        return None
    opener = found[0]
    name = re.escape(opener.removeprefix("\\begin"))
    pattern, closer = _BODIES.get(opener) or (
        rf"(?>(?:(?!\\(?:begin|end){name})[^`])*)",
        opener.replace("begin", "end"),
    )
    body = re.compile(pattern, re.DOTALL).match(text, found.end())
    assert body
    is_closed = text.startswith(closer, body.end())
    return _Span(opener, body[0], start, body.end() + is_closed * len(closer), is_closed)


def _spans(text: str, start: int, end: int) -> Iterator[_Span]:
    """Yield the formulas that open between two places, outside of code. The last may close after `end`, or never."""
    while found := _CODE_ESCAPE_OR_OPENER.search(text, start, end):
        start = found.end()
        if found["opener"] and (span := _span(text, found.start())):
            if span.is_closed and _is_maths(text, span):
                start = span.end
                yield span
            elif not span.is_closed:
                yield span


def _is_prose(body: str) -> bool:
    return not _SIGN.search(body) and bool(_WORDS.search(_FUNCTION.sub("f", body)))


def _is_maths(text: str, span: _Span) -> bool:
    body, before, after = span.body, text[max(span.start - 2, 0) : span.start], text[span.end : span.end + 1]
    if not body.strip() or _is_prose(body):
        return span.opener.startswith("\\begin")
    if span.opener == "$":
        return _is_between_dollars(body, before, after)
    if span.opener.startswith("\\begin") or _TEX.search(body):
        return True
    is_alone = not before[-1:].strip() and after in ("", "\n")
    if span.opener == "$$":  # Restaurants are rated in dollar signs, and a shell's $$ is its process.
        is_even = body[0].isspace() == body[-1].isspace() and bool(re.search(r"\w", body))
        return "=" in body or (is_even and not re.search(r"[:$]\s*$|^\$|^[ ]*\S.*\n", body) and not after.isdigit())
    if "=" not in body and _LONG_WORD.search(body):
        return False
    if span.opener == "\\(":
        return True
    is_footnote = bool(re.fullmatch(r"[\w,-]+", body))
    return not before[-1:].isalnum() and (bool(re.search(r"[=+<>]", body)) or (is_alone and not is_footnote))


def _is_between_dollars(body: str, before: str, after: str) -> bool:
    has_tex = bool(_TEX.search(body))
    if body[0] in "^_" or re.match(r"\\[a-zA-Z]", body):  # These may touch their neighbours, as in H$_2$O.
        return has_tex or not _LONG_WORD.search(body)
    if re.search(r"[A-Za-z0-9$]\Z", before) or after.isdigit() or ("\n" in body and not has_tex):
        return False
    if body[0].isspace() or body[-1].isspace():
        follows_amount = bool(re.fullmatch(r"\d ", before)) and not _SIGN.search(body)
        is_command = not has_tex and (_LONG_WORD.search(body) or re.match(r"\s*(?:[a-z]{2,} [-./~]|\|)[^=]*$", body))
        is_even = body[0].isspace() and body[-1].isspace() and not re.match("[A-Za-z]", after)
        return (
            bool(re.search(r"\w", body)) and (is_even or body.startswith(" \\")) and not (follows_amount or is_command)
        )
    if has_tex:  # A Windows path has backslashes too, as in $HOME\bin;$PATH.
        return not (re.match(r"[A-Z]{3,}\\|env:", body) and re.match("[A-Za-z]", after))
    if re.match(r"[A-Za-z_{(]", after):  # The closer may begin a variable, as in $HOME/$USER, or an ending: $n$th.
        return after.islower() and body[-1].isalnum() and not re.search("[A-Za-z]{2}", body)
    return not re.match(r"[)\],;/'.]", body) and not re.search(r".[-/(,]$", body)


def _may_become_maths(span: _Span) -> bool:
    body = span.body
    if len(body) > _LONGEST_WAIT or _is_prose(body):
        return False
    if span.opener != "$":
        return True
    return "\n" not in body and (bool(_TEX.search(body)) or not re.match(r"\s*\d|[A-Z]{2}|\{|[.,;)]", body))


def _hide_pipes(state: "StateCore") -> None:
    """Keep a table from splitting its cells at the bars of |x| or P(A|B)."""
    state.env.setdefault("parse", ParseState())
    lines = state.src.split("\n")
    for number, line in enumerate(lines):
        if "|" in line:
            pieces, end = [], 0
            for span in _spans(line, 0, len(line)):
                if span.is_closed and (span.opener != "$" or not _crosses_cells(span.body)):
                    pieces += [line[end : span.start], line[span.start : span.end].replace("|", _PIPE)]
                    end = span.end
            lines[number] = "".join(pieces) + line[end:]
    state.src = "\n".join(lines)


def _crosses_cells(body: str) -> bool:
    outside = re.sub(r"\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]|\\\|", "", body)
    return not _TEX.search(body) and (" | " in outside or outside.count("|") % 2 == 1)


def _after_blocks(state: "StateCore") -> None:
    for token in state.tokens:
        token.content, token.info = token.content.replace(_PIPE, "|"), token.info.replace(_PIPE, "|")
    parse: ParseState = state.env["parse"]
    for token in reversed(state.tokens if parse.is_growing else ()):
        if token.type == "inline" and token.content:
            parse.last_words = token.children
        if token.content or (token.nesting >= 0 and not token.level):
            break


def _formula_lines(state: "StateBlock", line: int, end_line: int, silent: bool) -> bool:
    """Make one paragraph of the lines of a display formula, though they may look like lists, rules or gaps."""
    last, start = line, state.bMarks[line] + state.tShift[line]
    while end := _end_of_open_formula(state, start, state.eMarks[last]):
        last, start = bisect_left(state.eMarks, end), end
    if last == line or last >= end_line:
        return False
    if not silent:
        state.line = last + 1
        state.push("paragraph_open", "p", 1).map = [line, state.line]
        words = state.push("inline", "", 0)
        words.map = [line, state.line]
        words.content, words.children = state.getLines(line, state.line, state.blkIndent, False).strip(), []
        state.push("paragraph_close", "p", -1)
    return True


def _end_of_open_formula(state: "StateBlock", start: int, line_end: int) -> int | None:
    """Return the end of the display formula that is still open where a line ends, if there is one."""
    text, is_growing = state.src, state.env["parse"].is_growing
    for span in _spans(text, start, line_end):
        # Only a formula that begins its line may hold an empty one. Any other is more likely a stray sign.
        is_stray = len(span.body) > _LONGEST_WAIT or (span.start > start and re.search(r"\n[\s>]*\n", span.body))
        is_coming = is_growing and span.end >= len(text) - 1 and _may_become_maths(span)
        end = span.end if span.is_closed else len(text.rstrip()) if is_coming else 0
        if is_display(span.opener) and not is_stray and end > line_end:
            return end
    return None


def undecided_line(text: str) -> int:
    """Return the first line on which a formula opens whose end more text could still change."""
    last_line = text.rfind("\n", 0, -1)
    for found in _OPENER.finditer(text, max(last_line - _LONGEST_WAIT - 50, 0)):
        span = _span(text, found.start())
        if span and is_display(span.opener) and span.end >= last_line:
            return text.count("\n", 0, span.start)
    return text.count("\n")


def _formula(state: "StateInline", silent: bool) -> bool:
    text = state.src
    if text[state.pos] not in "$\\":
        return False
    span, end = _span(text, state.pos), state.posMax
    is_growing = state.tokens is state.env["parse"].last_words and end == len(text)
    if not span:
        if not is_growing or not re.fullmatch(r"\\(?:b|be|beg|begi|begin(?:\{[a-zA-Z*]*)?)?", text[state.pos :][:30]):
            return False
        kind, content = "text", "…"
    elif is_growing and span.end >= end - (not span.is_closed) and (span.opener == "$" or not span.is_closed):
        # What follows a closing dollar decides whether it is one.
        if text[state.pos - 1 : state.pos].isalnum() or not _may_become_maths(span):
            return False
        kind, content = "text", "…"
    elif span.is_closed and span.end <= end and _is_maths(text, span):
        kind, content, end = "formula", text[span.start : span.end], span.end
    elif not span.is_closed and span.end <= end and (_TEX.match if span.opener == "$" else _TEX.search)(span.body):
        kind, content, end = "unclosed_formula", text[span.start : span.end], span.end
    elif span.opener == "$$":
        kind, content, end = "text", "$$", span.start + 2
    else:
        return False
    if not silent:
        state.push(kind, "", 0).content = content
    state.pos = end
    return True
