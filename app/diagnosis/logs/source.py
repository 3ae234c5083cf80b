"""Reads a log from a file or a stream, and refuses quickly what cannot be one."""

import codecs
import json
import os
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import MIB

LARGEST_LOG = 128 * MIB
PREVIEW_LENGTH = 60_000  # characters
_SAMPLE = 4096
_MODEL_SUFFIXES = (".gguf", ".safetensors", ".bin", ".part")
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def read_log_file(path: Path) -> str:
    if path.is_dir():
        raise Problem(f"{path} is a folder.", "Choose the log file in it.")
    with using_file(path), path.open("rb") as file:
        _refuse_if_unfit(file.peek(_SAMPLE)[:_SAMPLE], path.stat().st_size, str(path))
        return read_log(file, str(path))


def read_log(stream: BinaryIO, name: str) -> str:
    with suppress(OSError):  # a file behind standard input tells its size, and a pipe gives 0
        _refuse_if_unfit(b"", os.fstat(stream.fileno()).st_size, name)
    # The stream is read in pieces, since asking for the limit at once would set that much memory aside.
    raw = b"".join(islice(iter(partial(stream.read, MIB), b""), LARGEST_LOG // MIB + 1))
    _refuse_if_unfit(raw[:_SAMPLE], len(raw), name)
    # llama.cpp prints tokens that end in the middle of a character, so a broken byte must not refuse the log.
    return checked(raw.decode(json.detect_encoding(raw), "replace"), name)


def checked(text: str, name: str) -> str:
    _refuse_if_unfit(b"", len(text), name)
    if not text or text.isspace():
        raise Problem(f"{name} is empty.", "Most programs write their log to standard error: save it with `2>&1`.")
    return text


def _refuse_if_unfit(start: bytes, size: int, name: str) -> None:
    if start.startswith(b"GGUF") and _is_binary(start):
        raise Problem(f"{name} is a model, not a log.", "Give the text that the program printed.")
    if _is_binary(start):
        raise Problem(f"{name} is not text.", "Give the text that the program printed. Unpack it if it is compressed.")
    if size > LARGEST_LOG:
        limit = f"{LARGEST_LOG // MIB} MiB"
        raise Problem(f"{name} is larger than {limit}.", "Cut it down to the last run, and try again.")


def preview(text: str) -> str:
    """Return the log's printable text, or only its end where it is too long to show."""
    lines = text[-PREVIEW_LENGTH:].replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if len(text) > PREVIEW_LENGTH:
        lines = ["…", *(lines[1:] or lines)]
    return printable("\n".join(lines))


def is_log(path: Path) -> bool:
    """Tell whether a dropped file is a log and not a model. A broken download under a model's name is still a model."""
    try:
        if not path.is_file() or path.suffix.lower() in _MODEL_SUFFIXES or path.name == "config.json":
            return False
        with path.open("rb") as file:
            return not _is_binary(file.read(_SAMPLE))
    except OSError:
        return False


def _is_binary(start: bytes) -> bool:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    controls = len(start) - len(start.translate(None, _CONTROL_BYTES))
    return controls > len(start) / 25 or (b"\0\0\0" in start[:64] and bool(controls))
