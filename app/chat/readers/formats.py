"""Tells what kind of document a file is from its content, and refuses those that no reader takes."""

import mmap
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB, size_text

LARGEST_UNPACKED, LARGEST_XML = 512 * MIB, 128 * MIB
ATTACH_PART = "Attach only the part that you need."
KINDS_TO_ATTACH = "Attach text, source code, or a PDF, Word, Excel, PowerPoint or HTML file."


@dataclass(frozen=True)
class Format:
    reader: str  # This names the module that reads it.
    noun: str
    unit: str = ""  # This is empty where the file has no pages of its own.
    suffixes: tuple[str, ...] = ()  # The usual one comes first.

    def damaged(self, name: str) -> Problem:
        return Problem(f"{name} is damaged, or is not {self.noun}.", "Download or export it again.")


PDF = Format("pdf", "a PDF", "page", (".pdf",))
WEB = Format("web", "a web page", "", (".html", ".htm", ".xhtml", ".mhtml", ".mht"))
WORD = Format("word", "a Word document", "", (".docx", ".docm", ".dotx", ".doc"))
EXCEL = Format("excel", "an Excel workbook", "sheet", (".xlsx", ".xlsm", ".xltx", ".xls"))
POWERPOINT = Format("powerpoint", "a PowerPoint presentation", "slide", (".pptx", ".pptm", ".ppsx", ".potx", ".ppt"))
_BY_FOLDER = {"word/": WORD, "xl/": EXCEL, "ppt/": POWERPOINT}
_OLD_STREAMS = {"PowerPoint Document": POWERPOINT, "WordDocument": WORD, "Workbook": EXCEL}
_OPEN_DOCUMENTS = {".odt": WORD, ".ods": EXCEL, ".odp": POWERPOINT}
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|table|meta)\b", re.IGNORECASE | re.DOTALL)


def format_of(path: Path, name: str, start: bytes) -> Format | None:
    """Return the format of a file that begins with `start`, or None if it may be plain text."""
    suffix = path.suffix.lower()
    named = next((each for each in (PDF, WEB, *_BY_FOLDER.values()) if suffix in each.suffixes), None)
    if name.startswith("~$") and named in _BY_FOLDER.values():
        what = f"{name} is the lock file that Office keeps while a document is open."
        raise Problem(what, "Attach the document itself, whose name does not begin with ~$.")
    if start.startswith((b"GGUF\x02\0", b"GGUF\x03\0")):
        raise Problem(f"{name} is a model, which the chat cannot read.", "Open it on the Models page.")
    if start.startswith(b"PK\x03\x04"):
        return _packed_format(path, name, named)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise _compound_problem(path, name, named)
    if start.startswith(b"{\\rtf"):
        raise _save_as(f"{name} is in Rich Text Format", WORD)
    if start.lstrip().startswith(b"%PDF-"):
        return PDF
    if not start or not named or named in (PDF, WEB):
        return named if start else None
    # Many websites export a page, or text with tabs, under the name of an Office file.
    if _PAGE.match(start):
        return WEB
    if suffix in (".doc", ".xls"):
        return None
    raise named.damaged(name)


def _save_as(cause: str, wanted: Format) -> Problem:
    how = f"Open it, choose Save As and {wanted.noun} ({wanted.suffixes[0]}), and attach that."
    return Problem(f"{cause}, which the chat cannot read.", how)


def _packed_format(path: Path, name: str, named: Format | None) -> Format:
    try:
        with ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
            links = archive.open("_rels/.rels").read(MIB) if "_rels/.rels" in sizes else b""
    except (BadZipFile, zlib.error, RuntimeError, EOFError, ValueError):
        raise (named or Format("", "a document")).damaged(name) from None
    kind = next((kind for folder, kind in _BY_FOLDER.items() if any(each.startswith(folder) for each in sizes)), None)
    if not kind or not links:
        if wanted := _OPEN_DOCUMENTS.get(path.suffix.lower()):
            raise _save_as(f"{name} is an OpenDocument file", wanted)
        if named:
            raise named.damaged(name)
        what = f"{name} is an archive, or a kind of document that the chat cannot read."
        raise Problem(what, "Unpack it or export it as a PDF, and attach the result.")
    if "xl/workbook.bin" in sizes:
        raise _save_as(f"{name} is a binary workbook", kind)
    if b"purl.oclc.org/ooxml" in links:
        raise _save_as(f"{name} is in the Strict Open XML format", kind)
    # zipfile never unpacks more than a member's stated size, so these sums can be trusted.
    xml = sum(size for member, size in sizes.items() if member.endswith((".xml", ".rels")))
    for size, limit in ((xml, LARGEST_XML), (sum(sizes.values()), LARGEST_UNPACKED)):
        if size > limit:
            what = f"{name} is too large: it unpacks to {size_text(size)}, and the limit is {size_text(limit)}."
            raise Problem(what, ATTACH_PART)
    return kind


def _compound_problem(path: Path, name: str, named: Format | None) -> Problem:
    """Tell an old Office file from a new one with a password. Both are containers that name their streams in UTF-16."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        streams = [each for each in ("EncryptedPackage", *_OLD_STREAMS) if content.find(each.encode("utf-16-le")) >= 0]
    if "EncryptedPackage" in streams:
        how = "Open it, remove the password under File, Info, Protect, and attach a copy that you save."
        return Problem(f"{name} is locked by a password.", how)
    if kind := named if named in _BY_FOLDER.values() else next(map(_OLD_STREAMS.get, streams), None):
        return _save_as(f"{name} is in the format of Office 97-2003", kind)
    return Problem(f"{name} is an office document of a kind that the chat cannot read.", "Export it as a PDF first.")
