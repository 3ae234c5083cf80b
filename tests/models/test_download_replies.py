"""A reply that is not the file costs nothing of what has been downloaded."""

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.install.assets import Asset
from elbowroom.app.engine.install.releases import download_assets
from elbowroom.app.models.downloads.resuming import Patience, fault_in_reply
from elbowroom.app.models.hub import cache
from elbowroom.app.models.hub.download import download
from elbowroom.app.models.model import HubFile
from tests.support.web import COMMIT, sha256

CONTENT, HELD = b"GGUF" + bytes(range(256)) * 40, 5000
SIZE, ADDRESS, PAGE = len(CONTENT), f"/a/b/resolve/{COMMIT}/m.gguf", b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture
def begun(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(Job, "sleep", lambda *_: None)
    (source := tmp_path / "m.gguf").write_bytes(CONTENT)
    hub.pages[ADDRESS] = source
    file = HubFile("a/b", COMMIT, "m.gguf", SIZE, sha256(source))
    partial = cache.blob_path(file, tmp_path / "hub").with_name(f"{file.blob}.elbowroom.incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(CONTENT[:HELD])
    return file, partial


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (PAGE, "a web page"),
        (PAGE.ljust(SIZE), "a web page"),
        ((302, {"Location": "/portal"}), "a web page"),
        (b'{"error": "blocked"}', "20 bytes instead of"),
        ((200, {}), "0 bytes instead of"),
        ((204, {}), "status 204"),
        (b"x" * SIZE, "another kind of file"),
        (b"GGUF".ljust(SIZE), "other bytes than before"),
        ((206, {"Content-Range": f"bytes 0-{SIZE - 1}/{SIZE}"}), "another part"),
        ((206, {"Content-Range": f"bytes {HELD}-5999/6000"}), "a file of 6,000 bytes"),
        ((206, {"Content-Type": "text/html"}), "a web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_reply_leaves_the_partial_file_which_then_resumes(hub, home, begun, reply, cause):
    (file, partial), source = begun, hub.pages[ADDRESS]
    hub.pages |= {ADDRESS: reply, "/portal": PAGE}
    with pytest.raises(Problem, match=cause):
        download([file], Job(), home)
    assert partial.read_bytes() == CONTENT[:HELD]
    hub.pages[ADDRESS] = source
    assert download([file], Job(), home)[0].read_bytes() == CONTENT
    assert hub.requests[-1][1] == f"bytes={HELD}-"


def test_a_mirror_that_starts_again_never_shortens_the_partial_file(hub, home, begun):
    file, partial = begun
    hub.honours_ranges, hub.drops_after = False, 1000
    with pytest.raises(Problem, match="ignores range requests"):
        download([file], Job(), home)
    assert partial.read_bytes() == CONTENT[:HELD]
    hub.drops_after = None
    assert download([file], Job(), home)[0].read_bytes() == CONTENT


def test_a_page_that_the_last_release_kept_is_not_resumed(home, begun):
    file, partial = begun
    partial.write_bytes(PAGE)
    assert download([file], Job(), home)[0].read_bytes() == CONTENT


def test_the_right_range_is_taken_whatever_it_begins_with():
    headers = {"content-range": "bytes 10-99/100", "content-length": "90"}
    assert not fault_in_reply("tokenizer.json", 100, 10, 206, headers, PAGE)


def test_a_page_in_the_place_of_an_engine_is_named(hub, tmp_path):
    hub.pages["/e.zip"] = PAGE
    with pytest.raises(Problem, match="a web page"):
        download_assets([Asset("e.zip", f"{hub.url}/e.zip", SIZE, "sha256:0")], tmp_path, Patience(Job(), "it"), "")
    assert not any(path.stat().st_size for path in tmp_path.rglob("e.zip"))
