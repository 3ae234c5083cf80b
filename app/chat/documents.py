"""Reads text, source code and PDF files into attachments. A file is taken whole, or refused with the cause."""

import subprocess
import sys
import time
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG

import psutil

from elbowroom.app.chat.pdf_text import LONGEST_SECONDS, MOST_CHARACTERS, PDF_ARGUMENT
from elbowroom.app.chat.store import Attachment
from elbowroom.app.common.bundle import bundle_folder, outside_environment
from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.common.text import UnreadableText, one_line, printable, read_saved
from elbowroom.app.common.units import GIB, MIB, duration_text, size_text
from elbowroom.app.store.schema import json_object

LARGEST_TEXT, LARGEST_PDF = 16 * MIB, 200 * MIB
MOST_FILES = 50  # This is the limit for one message.
MOST_PDF_MEMORY = GIB
_SAMPLE = 8192
_MOST_ODD_SHARE = 0.03  # At most this share of a text's characters may be odd.
_ATTACH_PART = "Attach only the part that you need."
_SAVE_AS_TEXT = "Save it as a PDF or as plain text, and attach that."
_OTHER_KINDS = {
    b"GGUF\x02\0": ("a model", "Open it on the Models page."),
    b"GGUF\x03\0": ("a model", "Open it on the Models page."),
    b"PK\x03\x04": ("an office document or an archive", _SAVE_AS_TEXT),
    b"\xd0\xcf\x11\xe0": ("an office document", _SAVE_AS_TEXT),
}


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


def read_document(path: Path, job: Job) -> Attachment:
    name = one_line(path.name, 120)
    with using_file(path):
        if not S_ISREG((stat := path.stat()).st_mode):  # reading a pipe would never end
            kind = "a folder" if S_ISDIR(stat.st_mode) else "not an ordinary file"
            raise Problem(f"{name} is {kind}.", "Attach text, source code or PDF files.")
        with path.open("rb") as file:
            raw = file.read(_SAMPLE)
            is_pdf = raw.lstrip().startswith(b"%PDF-") or (path.suffix.lower() == ".pdf" and stat.st_size > 0)
            for start, (kind, next_step) in _OTHER_KINDS.items():
                if raw.startswith(start):
                    raise Problem(f"{name} is {kind}, which the chat cannot read.", next_step)
            if stat.st_size > (limit := LARGEST_PDF if is_pdf else LARGEST_TEXT):
                what = f"{name} is too large: {size_text(stat.st_size)}, and the limit is {size_text(limit)}."
                raise Problem(what, _ATTACH_PART)
            raw += b"" if is_pdf else file.read(LARGEST_TEXT)
    return _pdf(path, name, job) if is_pdf else _text(raw, name)


def _text(raw: bytes, name: str) -> Attachment:
    binary = Problem(f"{name} is a binary file, not text.", "Attach text, source code or a PDF.")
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


def _pdf(path: Path, name: str, job: Job) -> Attachment:
    outcome = _run_reader(path, job)
    match outcome.get("pages"), outcome.get("failure"):
        case list(texts), _:
            pages = [_tidy(text) for text in texts]
        case _, "locked":
            raise Problem(f"{name} is locked by a password.", "Open it, print it to a new PDF, and attach that.")
        case _, "long":
            raise Problem(f"{name} is too large: it has more than {MOST_CHARACTERS:,} characters.", _ATTACH_PART)
        case _, "time":
            raise Problem(f"{name} took longer than {duration_text(LONGEST_SECONDS)} to read.", _ATTACH_PART)
        case _, "memory":
            raise Problem(f"{name} needs too much memory to read.", _ATTACH_PART)
        case _, "damaged":
            raise Problem(f"{name} is damaged, or is not a PDF.", "Download or export it again.")
        case _:
            raise Problem(f"The PDF reader stopped before it had read {name}.", "Try again, or attach it as text.")
    if not any(pages):
        next_step = "Run it through text recognition (OCR), and attach the result."
        raise Problem(f"{name} has no text: its pages are scans or pictures.", next_step)
    return Attachment(name, "\n\n".join(filter(None, pages)), len(pages), pages.count(""))


def _reader_command() -> tuple[list[str], dict[str, str]]:
    """Return the command that starts the PDF reader, and the variables that it needs."""
    python, module = Path(sys.executable), ["-m", "elbowroom.app.chat.pdf_text"]
    if bundle_folder():
        program = python.with_name("elbowroom.exe" if sys.platform == "win32" else "elbowroom")
        # Without this, PyInstaller takes the child for a worker whose library path is already set.
        return [str(program), PDF_ARGUMENT], {"PYINSTALLER_RESET_ENVIRONMENT": "1"}
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe only starts the real one, whose memory would go unmeasured.
        return [getattr(sys, "_base_executable", sys.executable), *module], {"__PYVENV_LAUNCHER__": sys.executable}
    return [sys.executable, *module], {}


def _run_reader(path: Path, job: Job) -> dict[str, object]:
    """Read a PDF in a child process, which can be stopped as a thread cannot.

    A small PDF can unpack to gigabytes, or keep the parser busy for hours.
    """
    command, variables = _reader_command()
    deadline = time.monotonic() + LONGEST_SECONDS
    reader = subprocess.Popen(
        [*command, str(path.absolute())],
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
        printed = in_background(read_all, "pdf-text")
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                return json_object(printed.result(0.05).decode(errors="replace")) or {}
            job.check()
            with suppress(psutil.Error):
                if psutil.Process(reader.pid).memory_info().rss > MOST_PDF_MEMORY:
                    return {"failure": "memory"}
        return {"failure": "time"}
    finally:
        reader.kill()
        reader.wait()
