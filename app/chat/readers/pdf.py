"""Reads a PDF's pages with pypdf."""

import logging
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

from pypdf import PdfReader, errors

from elbowroom.app.chat.readers.process import Unreadable


def read(path: Path) -> Iterator[str]:
    # pypdf only logs a stream that it could not unpack, and goes on without that part of the text.
    logging.getLogger("pypdf.filters").addHandler(broken_streams := BufferingHandler(sys.maxsize))
    try:
        pages = PdfReader(path).pages
        yield from (page.extract_text() for page in pages)
    except (errors.FileNotDecryptedError, errors.WrongPasswordError, errors.DependencyError):
        raise Unreadable("locked") from None
    except errors.LimitReachedError:
        raise Unreadable("memory") from None
    if broken_streams.buffer or not pages:
        raise Unreadable("damaged")
