import locale
import subprocess
import sys

import pytest

from elbowroom.app.common.text import SavedText, UnreadableText, read_saved
from tests.support.saved_texts import SENTENCES

TEXT = "Café crème à 3 €, “naïve”\r\n"
ENGLISH = "What is the capital of France, and why?\r\n"


@pytest.fixture(autouse=True)
def western_computer(monkeypatch):
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_a_guess(encoding):
    assert read_saved(TEXT.encode(encoding)) == SavedText(TEXT)


@pytest.mark.parametrize("page", SENTENCES)
def test_each_code_page_is_read_and_named_in_short_and_long_files(page):
    sentences = SENTENCES[page]
    among_english = ENGLISH * 10_000 + sentences[0] + "\r\n" + ENGLISH
    for text in (*sentences, f"id,prompt\r\n1,{sentences[1]}", "\r\n".join(sentences * 3000), among_english):
        saved = read_saved(text.encode(page))
        assert saved.text == text
        assert saved.encoding


@pytest.mark.parametrize("stray", [b"\xe9", b"\x81", b"\xff", b"\xc3"])
@pytest.mark.parametrize("words", ["Größe", "é", "日本の首都", "Привет"])
def test_utf8_with_a_damaged_byte_is_refused_with_the_place(words, stray):
    with pytest.raises(UnreadableText, match=r"it is UTF-8, but a byte is damaged \(line 2, column 3\)"):
        read_saved(f"{words}\nab".encode() + stray + b" cd")


@pytest.mark.parametrize(
    "raw",
    [
        "Größe\n".encode() + "Café crème à Noël\n".encode("cp1252"),
        "Größe".encode("utf-16")[:-1],
        "Größe".encode("utf-8-sig") + b"\xff",
        b"A plain \xff text",
        SENTENCES["gbk"][0].encode("gbk") * 3 + b"\xff\n",
        (SENTENCES["gbk"][0] + "\n").encode("gbk") * 3000 + b"\xff\n",
        SENTENCES["cp1251"][0].encode("cp866"),
    ],
    ids=range(7),
)
def test_what_cannot_be_told_is_refused(raw):
    with pytest.raises(UnreadableText, match=r"\(line [\d,]+, column \d+\)"):
        read_saved(raw)


def test_the_computers_own_code_page_decides_a_close_case(monkeypatch):
    assert read_saved("L'indirizzo non è disponibile".encode("cp1252")).encoding == "Windows-1252"
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1254")
    assert read_saved("Aşağıdan Yukarıya".encode("cp1254")) == SavedText("Aşağıdan Yukarıya", "Windows-1254")  # noqa: RUF001


def test_the_detector_is_not_loaded_for_unicode():
    code = f"import sys, {read_saved.__module__} as text; text.read_saved(b'a'); print('chardet' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
