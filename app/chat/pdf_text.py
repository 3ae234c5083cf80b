"""Prints a PDF's text as JSON. This runs as its own process, which the app can end at any moment."""

import json
import logging
import os
import sys
import threading
from collections.abc import Sequence
from logging.handlers import BufferingHandler

from elbowroom.app.common.long_paths import allow_long_paths

PDF_ARGUMENT = "_pdf"  # As a bundle's first argument, this makes `elbowroom` run this module.
MOST_CHARACTERS = 16 << 20
LONGEST_SECONDS = 120.0


def main(arguments: Sequence[str]) -> int:
    # The app ends this program sooner, unless the app itself was killed.
    deadline = threading.Timer(LONGEST_SECONDS + 10, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    allow_long_paths()
    print(json.dumps(_outcome(arguments[0])))
    return 0


def _outcome(path: str) -> dict[str, object]:
    from pypdf import PdfReader, errors

    # pypdf only logs a stream that it could not unpack, and goes on without that part of the text.
    logging.getLogger("pypdf.filters").addHandler(broken_streams := BufferingHandler(sys.maxsize))
    pages, length = [], 0
    try:
        for page in PdfReader(path).pages:
            pages.append(page.extract_text())
            if (length := length + len(pages[-1])) > MOST_CHARACTERS:
                return {"failure": "long"}
    except (errors.FileNotDecryptedError, errors.WrongPasswordError, errors.DependencyError):
        return {"failure": "locked"}
    except (errors.LimitReachedError, MemoryError):
        return {"failure": "memory"}
    except Exception:  # a damaged file raises errors of every kind
        return {"failure": "damaged"}
    return {"failure": "damaged"} if broken_streams.buffer or not pages else {"pages": pages}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
