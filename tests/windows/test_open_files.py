"""Windows neither replaces nor deletes a file that a virus scanner, or anybody else, is reading."""

import errno
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.store import files
from elbowroom.app.store.document import Document


def test_every_save_lands_beside_a_reader_who_never_sees_an_empty_file(tmp_path):
    document, done, seen = Document(tmp_path / "settings.json"), threading.Event(), []
    document.write({"count": 0})

    def read():
        while not done.wait(0.001):
            seen.append(document.read())

    (reader := threading.Thread(target=read)).start()
    try:
        for count in range(1, 201):
            document.write({"count": count})
    finally:
        done.set()
        reader.join()
    assert document.read()["count"] == 200
    assert all(seen)


@pytest.fixture
def held(monkeypatch):
    """held(method, times) makes that method of Path fail so often, as it does on a file that is open."""
    monkeypatch.setattr(files, "_READERS_BLOCK", True)
    monkeypatch.setattr(files, "_PATIENCE", 1.0)

    def hold(method, times):
        real, left = getattr(Path, method), iter(range(times))

        def refusing(*arguments, **options):
            with suppress(StopIteration):
                next(left)
                raise PermissionError(errno.EACCES, "Access is denied")
            return real(*arguments, **options)

        monkeypatch.setattr(Path, method, refusing)

    return hold


def test_replacing_reading_and_deleting_wait_for_the_reader(held, tmp_path):
    for method in ("replace", "read_bytes", "unlink"):
        held(method, 2)
    (document := Document(tmp_path / "a.json")).write({"kept": 1})
    assert document.read()["kept"] == 1
    (other := tmp_path / "other").touch()
    held("unlink", 2)
    files.delete_file(other)
    assert [each.name for each in tmp_path.iterdir() if each.is_file()] == ["a.json"]


def test_a_reader_that_stays_is_named_and_the_old_file_is_kept(held, tmp_path):
    (path := tmp_path / "history.csv").write_bytes(b"old")
    held("replace", 10**6)
    with pytest.raises(Problem, match="open in another program"):
        files.write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir() if each.is_file()] == [b"old"]
