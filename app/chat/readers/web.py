"""Reads a saved web page as Markdown, with Beautiful Soup and markdownify. Nothing that it refers to is opened."""

import codecs
import email
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from elbowroom.app.chat.readers.process import Unreadable
from elbowroom.app.common.text import UnreadableText, decode_saved

_UNSEEN = {"script", "style", "template", "noscript", "svg", "iframe", "object", "datalist", "title", "xml"}
_HIDING = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_BLOCKS = ["header", "footer", "nav", "main", "aside", "address", "summary", "legend", "center", "form", "option"]
# Browsers read these encodings as their supersets: https://encoding.spec.whatwg.org/#names-and-labels
_AS_BROWSERS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_DEEPEST = 10_000  # Old pages leave their tags open, so that each lies inside the one before.


def read(path: Path) -> Iterator[str]:
    sys.setrecursionlimit(_DEEPEST)
    page = BeautifulSoup(source := _source(path), "lxml")
    title = page.head.title.get_text(" ", strip=True) if page.head and page.head.title else ""
    for tag in page.find_all(_is_unseen):
        tag.extract()
    for tag in page.find_all("img"):
        tag.replace_with(f"[Image: {tag['alt']}]" if tag.get("alt") else "")
    for tag in page.find_all(_BLOCKS):
        tag.name = "div"
    for tag in page.find_all(["button", "label"]):
        tag.append(" ")
    # A table that holds tables or headings only lays out the page.
    for table in [each for each in page.find_all("table") if each.find(["table", "h1", "h2", "pre"])]:
        for tag in [table, *(each for each in table.find_all(["tr", "td"]) if each.find_parent("table") is table)]:
            tag.name = "div"
    text = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        strip=["a", "b", "strong", "i", "em"],
        sup_symbol="<sup>",
        sub_symbol="<sub>",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    ).convert_soup(page)
    if not text.strip() and page.find("body") is not None and "<script" in source.lower():
        raise Unreadable("scripted")
    yield text if title in text or not text.strip() else f"{title}\n\n{text}"


def _is_unseen(tag: Tag) -> bool:
    is_hidden = tag.get("hidden") not in (None, "until-found") or bool(_HIDING.search(str(tag.get("style", ""))))
    # Some pages hide their whole body until a script has run.
    return tag.name in _UNSEEN or (is_hidden and tag.name not in ("html", "body"))


def _source(path: Path) -> str:
    raw, declared = path.read_bytes(), None
    if path.suffix.lower() in (".mht", ".mhtml"):
        part = next(each for each in email.message_from_bytes(raw).walk() if each.get_content_type() == "text/html")
        raw, declared = cast(bytes, part.get_payload(decode=True)), part.get_content_charset()
    declared = declared or EncodingDetector.find_declared_encoding(raw[:65536], True, search_entire_document=True)
    # An editor that saves a page as Unicode leaves its old declaration, and other bytes are seldom valid UTF-8.
    has_mark = EncodingDetector.strip_byte_order_mark(raw)[1] is not None
    if declared and not has_mark and (raw.isascii() or not _is_utf8(raw)):
        with suppress(LookupError, UnicodeError):
            if not (name := codecs.lookup(declared).name).startswith("utf"):
                return raw.decode(_AS_BROWSERS.get(name, name))
    try:
        return decode_saved(raw)
    except UnreadableText:
        raise Unreadable("encoding") from None


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw
