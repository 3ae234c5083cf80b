"""What Elbowroom fetched is counted and can be removed, and what it did not fetch stays."""

from contextlib import closing
from copy import deepcopy
from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.models.downloads.queue import QueuedDownload
from elbowroom.app.models.downloads.record import DownloadRecord
from elbowroom.app.models.hub import cache
from elbowroom.app.models.opening import fetch, open_model
from elbowroom.app.profiles.local_model import total_text
from elbowroom.app.store.files import locked
from elbowroom.widgets.common.layouts import boxed, column
from elbowroom.widgets.models.downloads import DownloadsCard, UnfinishedRow
from tests.support.commands import elbowroom, elbowroom_json, eventually
from tests.support.fine_tunes import MODELS, write_fine_tune
from tests.support.imported import convert
from tests.support.web import COMMIT

REPO = "me/tune"


@pytest.fixture
def published(hub, tmp_path):
    files = {file.name: file for file in write_fine_tune(MODELS["qwen3"], tmp_path / "source").iterdir()}
    hub.publish(REPO, files)
    return files


def folder_of(repo):
    return cache.repo_folder(repo, Path(constants.HF_HUB_CACHE))


def stored(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return sum(file.stat().st_size for file in files if "refs" not in file.parts)


def by_quant(library):
    return {each.quant: each for each in library.survey(Job()).local_models}


def stop_halfway(reference, home, stage):
    job = Job(
        lambda progress: progress.stage.startswith(stage) and (progress.done or stage == "Converting") and job.cancel()
    )
    with pytest.raises(Cancelled):
        fetch(open_model(reference, home, Job()).variants[0], None, job, home)


@pytest.mark.parametrize("has_links", [True, False])
def test_the_safetensors_are_counted_and_go_with_the_last_quant(published, home, engine, has_links, monkeypatch):
    if not has_links:  # as on Windows
        monkeypatch.setattr(Path, "symlink_to", Mock(side_effect=OSError))
    library, repository = Client(home).library, folder_of(REPO)
    for quant in ("F16", "Q8_0"):
        convert(REPO, home, engine, quant)
    sources = stored(repository)
    assert total_text(by_quant(library).values()).endswith(size_text(stored(repository, home.imported_models)))
    first = library.delete(by_quant(library)["F16"])
    assert "stay until its last quant" in first.consequence
    assert (stored(repository), by_quant(library)["Q8_0"].sources, library.unfinished()) == (sources, sources, [])
    held = stored(repository, home.imported_models)
    assert library.delete(by_quant(library)["Q8_0"]).freed == held
    assert not repository.exists()
    assert not list(home.imported_models.iterdir())


def test_safetensors_that_another_tool_fetched_stay(published, home, engine):
    made, library = convert(REPO, home, engine), Client(home).library
    theirs = list(folder_of(REPO).rglob("*.safetensors"))
    DownloadRecord(home).forget(theirs)
    library.delete(by_quant(library)["F16"])
    assert not made.path.exists()
    assert all(file.read_bytes() == published[file.name].read_bytes() for file in theirs)
    assert not library.unfinished()


@pytest.mark.parametrize("stage", ["Downloading", "Converting"])
def test_a_stopped_conversion_is_listed_and_can_be_deleted(published, home, stage):
    stop_halfway(f"{REPO}:F16", home, stage)
    assert [each["repo"] for each in elbowroom_json("models")["unfinished"]] == [REPO]
    assert "needs confirming" in elbowroom("models", "--delete", REPO, input="").stderr
    assert elbowroom_json("models", "--delete", f"{REPO}:unfinished", "--yes")["deleted"]
    assert not folder_of(REPO).exists()


def test_safetensors_whose_conversion_an_earlier_release_deleted_are_listed(published, home, engine):
    convert(REPO, home, engine).path.unlink()
    (left,) = Client(home).library.unfinished()
    assert (left.name, left.freed) == (REPO, stored(folder_of(REPO)))


def test_a_killed_conversion_is_swept_and_a_running_one_is_left_alone(published, home, engine):
    folder, library = convert(REPO, home, engine).path.parent, Client(home).library
    (copy := folder / "converted.partial").write_bytes(b"half")
    with locked(folder / ".lock"):
        with pytest.raises(Problem, match="is being made"):
            library.delete(by_quant(library)["F16"])
        assert copy.exists()
    library.survey(Job())
    assert not copy.exists()


def test_removing_a_download_from_the_queue_deletes_what_had_arrived(hub, home, hollow, tmp_path):
    (source := tmp_path / "large.gguf").write_bytes(hollow("tiny").read_bytes() + bytes(40_000_000))
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": source})
    hub.pause, repository = 0.02, folder_of("maker/tiny")
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        queue.add(wanted := QueuedDownload("tiny", "maker/tiny", "Q4_K_M"))
        eventually(lambda: stored(repository))
        assert not Client(home).library.unfinished()
        queue.remove(wanted)
        eventually(lambda: not repository.exists())


def test_the_models_page_shows_what_is_unfinished_and_deletes_it(published, home, qtbot):
    stop_halfway(f"{REPO}:F16", home, "Converting")
    qtbot.addWidget(page := boxed(column(card := DownloadsCard(Client(home)))))
    page.show()
    qtbot.waitUntil(card.isVisible, timeout=60_000)
    (row,) = card.findChildren(UnfinishedRow)
    assert row.name.text() == f"{REPO} · {size_text(stored(folder_of(REPO)))}"
    row.delete.click()
    qtbot.waitUntil(card.isHidden, timeout=60_000)
    assert not folder_of(REPO).exists()


def test_a_commit_that_leaves_the_weights_alone_needs_no_new_conversion(published, hub, home, engine):
    made, later = convert(REPO, home, engine), "d" * 40
    tree = hub.pages[f"/api/models/{REPO}/tree/{COMMIT}"]
    hub.pages[f"/api/models/{REPO}/revision/{COMMIT}"] = {"sha": COMMIT}
    hub.pages |= {
        f"/api/models/{REPO}": {"sha": later},
        f"/api/models/{REPO}/tree/{later}": (changed := deepcopy(tree)),
    }
    assert open_model(f"{REPO}:F16", home, Job()).variants[0].path == made.path
    next(each for each in changed if each["path"].endswith(".safetensors"))["lfs"]["oid"] = "e" * 64
    assert open_model(f"{REPO}:F16", home, Job()).variants[0].path is None
