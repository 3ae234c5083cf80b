"""Reads text, PDF, Office and HTML files into attachments. A file is taken whole, or refused with the cause."""

import subprocess
import sys
import time
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from stat import S_ISDIR, S_ISREG

import psutil

from elbowroom.app.chat.readers.formats import ATTACH_PART, KINDS_TO_ATTACH, PDF, WEB, Format, format_of
from elbowroom.app.chat.readers.process import LONGEST_SECONDS, MOST_CELLS, MOST_CHARACTERS, READER_ARGUMENT
from elbowroom.app.chat.store import Attachment
from elbowroom.app.common.bundle import bundle_folder, outside_environment
from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.common.text import UnreadableText, one_line, printable, read_saved
from elbowroom.app.common.units import GIB, MIB, duration_text, size_text
from elbowroom.app.store.schema import json_object

LARGEST_TEXT, LARGEST_DOCUMENT = 16 * MIB, 200 * MIB
MOST_FILES = 50  # This is the limit for one message.
MOST_READER_MEMORY = GIB
_SAMPLE = 8192
_MOST_ODD_SHARE = 0.03  # At most this share of a text's characters may be odd.


def read_documents(paths: Sequence[str], held: int, job: Job) -> tuple[list[Attachment], Problem | None]:
    """Return the files that can be read, and why the others cannot. `held` is how many the message has already."""
    if held + len(paths) > MOST_FILES:
        return [], Problem(f"A message can have at most {MOST_FILES} files.", "Attach fewer, or join them into one.")
    read, problems = [], []
    for path in map(Path, paths):
        job.report(f"Reading {one_line(path.name, 60)}")
        try:
            read.append(read_document(path, job))
        except Problem as problem:
            problems.append(problem)
    if len(problems) < 2:
        return read, problems[0] if problems else None
    more = [f"{len(problems) - 3} more could not be read either."] if len(problems) > 3 else []
    return read, Problem("\n".join([*(each.what for each in problems[:3]), *more]), "These were not attached.")


def read_document(path: Path, job: Job, as_source: bool = False) -> Attachment:
    """Read one file. With `as_source`, a web page is taken as source code."""
    name = one_line(path.name, 120)
    with using_file(path):
        if not S_ISREG((stat := path.stat()).st_mode):  # reading a pipe would never end
            kind = "a folder" if S_ISDIR(stat.st_mode) else "not an ordinary file"
            raise Problem(f"{name} is {kind}.", KINDS_TO_ATTACH)
        with path.open("rb") as file:
            raw = file.read(_SAMPLE)
            form = format_of(path, name, raw)
            if stat.st_size > (limit := LARGEST_TEXT if form in (None, WEB) else LARGEST_DOCUMENT):
                what = f"{name} is too large: {size_text(stat.st_size)}, and the limit is {size_text(limit)}."
                raise Problem(what, ATTACH_PART)
            if form and not (as_source and form is WEB):
                return _document(path, name, form, job)
            raw += file.read(LARGEST_TEXT)
    return _text(raw, name)


def _text(raw: bytes, name: str) -> Attachment:
    binary = Problem(f"{name} is a binary file, not text.", KINDS_TO_ATTACH)
    try:
        saved = read_saved(raw)
    except UnreadableText as error:
        raise (binary if _is_binary(error.rough_text) else error.problem(name)) from None
    if _is_binary(saved.text):
        raise binary
    if not (text := _tidy(saved.text)):
        raise Problem(f"{name} is empty.", "Choose another file.")
    return Attachment(name, text, encoding=saved.encoding)


def _is_binary(text: str) -> bool:
    sample = text[:_SAMPLE].rstrip("\0")
    return "\0" in text.rstrip("\0") or sum(map(_is_odd, sample)) > max(_MOST_ODD_SHARE * len(sample), 1)


def _is_odd(character: str) -> bool:
    is_unwritten = unicodedata.category(character) in ("Cc", "Cn", "Co") and character not in "\t\n\r\f\v\x1b"
    return is_unwritten or character == "\ufffd"


def _tidy(text: str) -> str:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").replace("\f", "\n").replace("\v", "\n")
    return printable(lines).rstrip().lstrip("\n")


def _document(path: Path, name: str, form: Format, job: Job) -> Attachment:
    outcome = _run_reader(path, form, job)
    match outcome.get("pages"), outcome.get("failure"):
        case list(texts), _:
            pages = [_tidy(text) for text in texts]
        case _, "locked":
            raise Problem(f"{name} is locked by a password.", "Open it, print it to a new PDF, and attach that.")
        case _, "long":
            raise Problem(f"{name} is too large: it has more than {MOST_CHARACTERS:,} characters.", ATTACH_PART)
        case _, "time":
            raise Problem(f"{name} took longer than {duration_text(LONGEST_SECONDS)} to read.", ATTACH_PART)
        case _, "memory":
            raise Problem(f"{name} needs too much memory to read.", ATTACH_PART)
        case _, "cells":
            raise Problem(f"{name} is too large: it has more than {MOST_CELLS:,} filled cells.", ATTACH_PART)
        case _, "scripted" | "encoding":  # Its source is all there is to read, or shows where the damaged byte is.
            return read_document(path, job, as_source=True)
        case _, "damaged":
            raise form.damaged(name)
        case _:
            raise Problem(f"The reader stopped before it had read {name}.", "Try again, or attach it as text.")
    if not any(pages) and form is PDF:
        next_step = "Run it through text recognition (OCR), and attach the result."
        raise Problem(f"{name} has no text: its pages are scans or pictures.", next_step)
    if not any(pages):
        raise Problem(f"{name} has no text.", "If it holds pictures, attach those as images.")
    if not form.unit:
        return Attachment(name, pages[0])
    starts = tuple(accumulate((len(page) + 2 if page else 0 for page in pages[:-1]), initial=0))
    return Attachment(name, "\n\n".join(filter(None, pages)), len(pages), pages.count(""), None, form.unit, starts)


def _reader_command() -> tuple[list[str], dict[str, str]]:
    """Return the command that starts a reader, and the variables that it needs."""
    python, module = Path(sys.executable), ["-m", "elbowroom.app.chat.readers"]
    if bundle_folder():
        program = python.with_name("elbowroom.exe" if sys.platform == "win32" else "elbowroom")
        # Without this, PyInstaller takes the child for a worker whose library path is already set.
        return [str(program), READER_ARGUMENT], {"PYINSTALLER_RESET_ENVIRONMENT": "1"}
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe only starts the real one, whose memory would go unmeasured.
        return [getattr(sys, "_base_executable", sys.executable), *module], {"__PYVENV_LAUNCHER__": sys.executable}
    return [sys.executable, *module], {}


def _run_reader(path: Path, form: Format, job: Job) -> dict[str, object]:
    """Read a document in a child process, which can be stopped as a thread cannot.

    A small file can unpack to gigabytes, or keep the parser busy for hours.
    """
    command, variables = _reader_command()
    deadline = time.monotonic() + LONGEST_SECONDS
    reader = subprocess.Popen(
        [*command, form.reader, str(path.absolute())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=Path(sys.executable).parent,
        env={**outside_environment(), **variables},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )

    def read_all() -> bytes:
        """Read and close the pipe on one thread, since closing it from another would wait for all who have inherited
        it.
        """
        assert reader.stdout
        with reader.stdout as stream:
            return stream.read()

    try:
        printed = in_background(read_all, "document-text")
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                return json_object(printed.result(0.05).decode(errors="replace")) or {}
            job.check()
            with suppress(psutil.Error):
                if psutil.Process(reader.pid).memory_info().rss > MOST_READER_MEMORY:
                    return {"failure": "memory"}
        return {"failure": "time"}
    finally:
        reader.kill()
        reader.wait()
