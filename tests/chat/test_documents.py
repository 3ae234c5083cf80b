import json
import os
import random

import pytest

from elbowroom.app.chat import documents
from elbowroom.app.chat.documents import read_document, read_documents
from elbowroom.app.chat.export import as_markdown, export_chat
from elbowroom.app.chat.forecast import attachment_label, forecast_reading, forecast_text
from elbowroom.app.chat.store import Attachment, Chat, Turn
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from tests.support.machines import machine, plan
from tests.support.pdfs import write_pdf

CODE = "def café():\n\treturn '€'"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (path := tmp_path / "a.py").write_bytes(f"{CODE}\n".replace("\n", ending).encode(encoding))
    attachment = read_document(path, Job())
    assert (attachment.name, attachment.text) == ("a.py", CODE)


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_is_read_and_its_pages_without_text_are_counted(tmp_path, password):
    read = read_document(write_pdf(tmp_path / "report", "One", None, "Three", password=password), Job())
    assert (read.text, attachment_label(read)) == ("One\n\nThree", "report · 3 pages, 1 without text")


def with_broken_stream(path):
    raw = write_pdf(path, "One " * 50, "Two").read_bytes()
    start = raw.index(b"stream\n") + 12
    path.write_bytes(raw[:start] + b"\xff" * 8 + raw[start + 8 :])


def of_size(path, size):
    path.touch()
    os.truncate(path, size)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda path: write_pdf(path, None), "scans"),
        ("a.pdf", lambda path: write_pdf(path, "One", password="secret"), "locked"),
        ("a.pdf", lambda path: path.write_bytes(write_pdf(path, "One").read_bytes()[:300]), "damaged"),
        ("a.pdf", with_broken_stream, "damaged"),
        ("a.pdf", lambda path: path.write_text("<html>Not found</html>"), "not a PDF"),
        ("a.pdf", lambda path: of_size(path, documents.LARGEST_DOCUMENT + 1), "limit is 200 MiB"),
        ("a.txt", lambda path: of_size(path, documents.LARGEST_TEXT + 1), "limit is 16 MiB"),
        ("a.txt", lambda path: path.write_bytes(random.Random(1).randbytes(5000)), "binary"),
        ("a.txt", lambda path: path.write_bytes(b"a\0" + random.Random(1).randbytes(5000)), "binary"),
        ("a.docx", lambda path: path.write_bytes(b"PK\x03\x04abc"), "damaged"),
        ("a.gguf", lambda path: path.write_bytes(b"GGUF\x03\0\0\0"), "a model"),
        ("a.txt", lambda path: path.write_text(" \n"), "empty"),
        ("a", lambda path: path.mkdir(), "folder"),
        ("a.txt", lambda path: None, "does not exist"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, make, cause):
    make(path := tmp_path / name)
    with pytest.raises(Problem, match=f"{name} .*{cause}"):
        read_document(path, Job())


@pytest.mark.parametrize(("limit", "cause"), [("LONGEST_SECONDS", "took longer"), ("MOST_READER_MEMORY", "memory")])
def test_a_pdf_is_given_only_so_much_time_and_memory(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(documents, limit, 0)
    with pytest.raises(Problem, match=cause):
        read_document(write_pdf(tmp_path / "a.pdf", *["One"] * 200), Job())


def test_reading_a_pdf_can_be_cancelled(tmp_path):
    (job := Job()).cancel()
    with pytest.raises(Cancelled):
        read_document(write_pdf(tmp_path / "a.pdf", *["One"] * 200), job)


def test_one_bad_file_costs_only_itself(tmp_path):
    (good := tmp_path / "good.txt").write_text("Hello")
    read, problem = read_documents([str(tmp_path / "bad.txt"), str(good)], 0, Job())
    assert (read, "bad.txt" in problem.what) == ([Attachment("good.txt", "Hello")], True)
    assert "at most 50" in read_documents([str(good)], 50, Job())[1].what


@pytest.mark.parametrize(
    ("words", "said"), [(500, "Reading takes"), (20_000, "With a longer context"), (200_000, "reads at most 131,072")]
)
def test_the_forecast_offers_a_longer_context_where_there_is_one(words, said):
    planned = plan("llama-3.2-1b", machine())
    turns = [Turn("user", attachments=(Attachment("a", "word " * words),))]
    forecast = forecast_reading(turns, planned, None, lambda each: each.situation, Job())
    assert "(estimated)" in (text := forecast_text(forecast))
    assert said in text
    assert not forecast.longer or forecast.longer.context_per_request >= forecast.needed


def test_exports_hold_the_attachments_as_text(tmp_path):
    text = "```\n<img src=x>\n```"
    chat = Chat(title="A", turns=[Turn("user", "Why?", attachments=(Attachment("<b>.md", text),))])
    assert f"### Attached: \\<b>.md · 3 lines\n\n````\n{text}\n````\n\nWhy?" in as_markdown(chat)
    export_chat(chat, path := tmp_path / "chat.json")
    assert json.loads(path.read_text())["turns"][0]["attachments"][0]["text"] == text


def test_a_code_page_is_read_and_named_and_a_damaged_byte_is_refused(tmp_path):
    text = "# 笔记\n把下面这段话翻译成英文"
    (path := tmp_path / "notes.md").write_bytes(text.encode("gb18030"))
    attachment = read_document(path, Job())
    assert (attachment.text, attachment_label(attachment)) == (text, "notes.md · 2 lines · read as GB18030")
    path.write_bytes(text.encode() + b"\n\xff")
    with pytest.raises(Problem, match=r"notes.md cannot be read as text: .* damaged \(line 3, column 1\)"):
        read_document(path, Job())


@pytest.mark.parametrize("algorithm", ["AES-128", "AES-256"])
def test_an_encrypted_pdf_is_read_unless_it_needs_a_password(tmp_path, algorithm):
    opens = write_pdf(tmp_path / "opens.pdf", "Hello", password="", algorithm=algorithm)
    assert read_document(opens, Job()).text == "Hello"
    with pytest.raises(Problem, match="locked by a password"):
        read_document(write_pdf(tmp_path / "locked.pdf", "Hello", password="secret", algorithm=algorithm), Job())
