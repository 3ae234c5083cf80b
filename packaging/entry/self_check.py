"""Uses, from inside the bundle, each part that a first answer does not need. The smoke test starts it.

Each check imports what it uses, so that a missing library fails that check and is named.
"""

import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder
from elbowroom.app.common.jobs import Job

_OF_OTHER_SYSTEMS = ("fcntl", "resource") if sys.platform == "win32" else ("winreg", "msvcrt", "_winapi")


def check_parts() -> int:
    failed = False
    for check in (modules, tls, sqlite, compression, code_pages, pdf, office, highlighting, maths, conversion):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                check(Path(folder))
                print(f"ok: {check.__name__}")
            except Exception:
                failed = True
                print(f"The bundle failed its check of {check.__name__}:\n{traceback.format_exc()}", file=sys.stderr)
    return int(failed)


def modules(folder: Path) -> None:
    """Import every module of ours, and so every library that one of them imports at its top."""
    for name in Path(bundle_folder() or "", "modules.txt").read_text(encoding="utf-8").split():
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if error.name not in _OF_OTHER_SYSTEMS:
                raise


def tls(folder: Path) -> None:
    """Set up the client that downloads use, and begin a handshake in memory."""
    import ssl

    from huggingface_hub import get_session

    get_session()
    sent = ssl.MemoryBIO()
    try:
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    except ssl.SSLWantReadError:
        assert b"localhost" in sent.read()


def sqlite(folder: Path) -> None:
    import sqlite3
    from contextlib import closing

    with closing(sqlite3.connect(folder / "check.db")) as database:
        database.execute("CREATE TABLE answers AS SELECT 'Paris'")
        assert database.execute("SELECT * FROM answers").fetchall() == [("Paris",)]


def compression(folder: Path) -> None:
    """Engines arrive in archives, and Python reports a missing codec only when one is opened."""
    for codec in map(import_module, ("zlib", "bz2", "lzma")):
        assert codec.decompress(codec.compress(b"Paris")) == b"Paris"


def code_pages(folder: Path) -> None:
    """Read a text that needs chardet and its tables."""
    from elbowroom.app.chat.documents import read_document

    text = "Париж является столицей Франции и самым большим городом этой страны."
    (file := folder / "russian.txt").write_text(text, encoding="cp1251")
    assert read_document(file, Job()).text == text


def pdf(folder: Path) -> None:
    """Read a PDF that is protected against editing, which needs the helper process and cryptography."""
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DecodedStreamObject, DictionaryObject, NameObject

    from elbowroom.app.chat.documents import read_document

    writer, words = PdfWriter(), DecodedStreamObject()
    words.set_data(b"BT /F1 12 Tf 50 700 Td (Paris is the capital of France.) Tj ET")
    page = writer.add_blank_page(600, 800)
    font = DictionaryObject({NameObject("/Subtype"): NameObject("/Type1")})
    fonts = DictionaryObject({NameObject("/F1"): font})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    page.replace_contents(ContentStream(words, writer))
    writer.encrypt("", "owner", algorithm="AES-256")
    writer.write(file := folder / "protected.pdf")
    assert "Paris" in read_document(file, Job()).text


def office(folder: Path) -> None:
    """Read a file of each kind that needs lxml, openpyxl or Beautiful Soup."""
    import docx
    import openpyxl
    import pptx

    from elbowroom.app.chat.documents import read_document

    document, book, deck = docx.Document(), openpyxl.Workbook(), pptx.Presentation()
    document.add_paragraph("Paris")
    book.worksheets[0].append(["Paris"])
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Paris"
    for name, made in (("a.docx", document), ("a.xlsx", book), ("a.pptx", deck)):
        made.save(str(folder / name))
    (folder / "a.html").write_text("<p>Par&#105;s", encoding="utf-8")
    for name in ("a.docx", "a.xlsx", "a.pptx", "a.html"):
        assert "Paris" in read_document(folder / name, Job()).text


def highlighting(folder: Path) -> None:
    """Pygments imports each language by its name."""
    from pygments.lexers import get_lexer_by_name

    assert len(list(get_lexer_by_name("python").get_tokens("x = 1"))) > 1


def maths(folder: Path) -> None:
    """Set a formula, which needs ziamath's font and latex2mathml's table of symbols."""
    from elbowroom.app.chat.typesetting import typeset

    assert typeset(r"$\frac{\alpha}{2}$")


def conversion(folder: Path) -> None:
    """Use what turns a model from the Hub into a quant: numpy, gguf, protobuf, sentencepiece and llama-quantize."""
    from gguf import GGUFReader
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    from elbowroom.app.engine.behaviour import write_probe_model
    from elbowroom.app.engine.discovery import BUILT_IN, chosen_engine
    from elbowroom.app.engine.quantize import quantize

    ModelProto().ParseFromString(b"")
    write_probe_model(source := folder / "source.gguf")
    quantize(chosen_engine(BUILT_IN, Job()), source, target := folder / "target.gguf", "Q8_0", Job())
    assert "Q8_0" in {tensor.tensor_type.name for tensor in GGUFReader(target).tensors}
