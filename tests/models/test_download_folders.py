"""Downloads follow the chosen drive, and nothing that is already stored is lost by that."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB, MIB, size_text
from elbowroom.app.models.downloads.queue import QueuedDownload, Stage
from elbowroom.app.models.hub.download import download
from elbowroom.app.models.library.download_folders import DownloadFolders, UnfitDrive
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.opening import fetch, fetch_projector, open_model
from elbowroom.app.profiles.local_model import total_text
from elbowroom.app.store.sparse import write_sparse
from tests.support.commands import elbowroom, elbowroom_json, eventually
from tests.support.fine_tunes import MODELS, write_fine_tune
from tests.support.hollow import write_projector, write_shards
from tests.support.imported import convert
from tests.support.systems import IS_WINE, has_symlinks
from tests.support.web import COMMIT

REPO = "maker/tiny"


@pytest.fixture
def published(hub, hollow, tmp_path):
    (large := tmp_path / "large.gguf").write_bytes(hollow("tiny").read_bytes() + bytes(8 * MIB))
    projector = tmp_path / "mmproj-F16.gguf"
    write_projector(projector, read_variant(large).shape.width, layers=1)
    hub.publish(REPO, {"tiny-Q4_K_M.gguf": large, "tiny-Q8_0.gguf": hollow("tiny", "Q8_0"), projector.name: projector})
    return large


def choose(home, folder):
    DownloadFolders(home).choose(folder)
    return DownloadFolders(home).current


def get(home, quant="Q4_K_M", job=None):
    return fetch(open_model(f"{REPO}:{quant}", home, Job()).variants[0], None, job or Job(), home).path


def listed(home):
    survey = Client(home).library.survey(Job())
    survey.fill(Client(home).planner.situation(Client(home).saved_goal()), Job())
    return {each.quant: each for each in survey.local_models}


def contents(folder):
    return [file for file in folder.rglob("*") if file.is_file() and not file.is_symlink() and file.stat().st_size > 99]


@pytest.mark.parametrize("has_links", [True, False])
def test_models_stay_where_they_are_through_any_changes_of_folder(
    published, hub, home, tmp_path, has_links, monkeypatch
):
    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", Mock(side_effect=OSError))
    first = get(home)
    drive = choose(home, tmp_path / "D")
    second = get(home, "Q8_0")
    assert (tmp_path / "hub" in first.parents, drive in second.parents) == (True, True)
    for folder in (tmp_path / "E", None, tmp_path / "D"):
        choose(home, folder)
        assert {each.path for each in open_model(REPO, home, Job()).variants} == {first, second}
        assert (get(home), get(home, "Q8_0")) == (first, second)
    assert (DownloadFolders(home).current, contents(tmp_path / "E")) == (drive, [])
    hub.pages.clear()
    assert {each.path for each in open_model(REPO, home, Job()).variants} == {first, second}
    for each in listed(home).values():
        Client(home).library.delete(each)
    assert contents(drive) == contents(tmp_path / "hub") == []


def test_an_unfinished_download_goes_on_in_the_new_folder(published, home, tmp_path):
    job = Job(lambda progress: progress.stage.startswith("Downloading") and progress.done and job.cancel())
    with pytest.raises(Cancelled):
        get(home, job=job)
    held = sum(file.stat().st_size for file in contents(tmp_path / "hub"))
    drive, seen = choose(home, tmp_path / "D"), []
    assert [each.name for each in Client(home).library.unfinished()] == [REPO]
    path = get(home, job=Job(seen.append))
    assert (drive in path.parents, path.read_bytes() == published.read_bytes()) == (True, True)
    assert next(each.done for each in seen if each.stage.startswith("Downloading")) == held > 0
    assert (contents(tmp_path / "hub"), Client(home).library.unfinished()) == ([], [])


def test_shards_that_had_arrived_join_the_rest_in_the_new_folder(hub, home, tmp_path):
    shards = write_shards("tiny", "Q4_K_M", tmp_path / "source", "tiny-Q4_K_M", 3)
    hub.publish(REPO, {each.name: each for each in shards})
    download(open_model(REPO, home, Job()).variants[0].origin.files[:2], Job(), home)
    for each in shards[:2]:
        del hub.pages[f"/{REPO}/resolve/{COMMIT}/{each.name}"]
    drive = choose(home, tmp_path / "D")
    assert [each.read_bytes() for each in sorted(get(home).parent.iterdir())] == [x.read_bytes() for x in shards]
    assert (len(contents(drive)), contents(tmp_path / "hub")) == (3, [])


def test_a_running_download_follows_the_folder(published, hub, home, tmp_path):
    hub.pause = 0.1
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        queue.add(QueuedDownload("tiny", REPO, "Q4_K_M"))
        eventually(lambda: contents(tmp_path / "hub"))
        drive, hub.pause = choose(home, tmp_path / "D"), 0.01
        queue.follow_folder()
        eventually(lambda: queue.transfers[0].stage is Stage.DONE)
    assert (len(contents(drive)), contents(tmp_path / "hub")) == (1, [])


def test_a_projector_on_another_drive_is_its_models_and_goes_with_the_last(published, home, tmp_path):
    paths = get(home), get(home, "Q8_0")
    drive, library = choose(home, tmp_path / "D"), Client(home).library
    projector = fetch_projector(open_model(REPO, home, Job()).projector, Job(), home).path
    assert drive in projector.parents
    assert open_model(str(paths[0]), home, Job()).projector.path == projector
    models = listed(home)
    assert ("images" in models["Q8_0"].abilities, library.unfinished()) == (True, [])
    assert models["Q8_0"].size_on_disk == paths[1].stat().st_size + projector.stat().st_size
    assert total_text(models.values()).endswith(size_text(sum(each.stat().st_size for each in (*paths, projector))))
    library.delete(models["Q8_0"])
    assert projector.exists()
    library.delete(models["Q4_K_M"])
    assert not projector.exists()


def test_conversions_follow_the_folder_and_share_their_sources(hub, home, engine, tmp_path):
    hub.publish("me/tune", {file.name: file for file in write_fine_tune(MODELS["qwen3"], tmp_path / "s").iterdir()})
    first, library = convert("me/tune", home, engine, "F16").path, Client(home).library
    drive = choose(home, tmp_path / "D")
    second = convert("me/tune", home, engine, "Q8_0").path
    assert (contents(drive), open_model("me/tune:F16", home, Job()).variants[0].path) == ([second], first)
    assert "stay until its last quant" in library.delete(listed(home)["F16"]).consequence
    assert library.unfinished() == []
    library.delete(listed(home)["Q8_0"])
    assert contents(drive) == contents(tmp_path / "hub") == []


def test_nothing_is_written_anywhere_while_the_drive_is_unplugged(published, home, tmp_path):
    drive = choose(home, tmp_path / "D")
    path = get(home, "Q8_0")
    drive.rename(tmp_path / "unplugged")
    with pytest.raises(UnfitDrive, match=r"is not there. Connect its drive"):
        get(home)
    assert (drive.exists(), contents(tmp_path / "hub")) == (False, [])
    assert "Connect its drive" in Client(home).library.survey(Job()).notes[0]
    (tmp_path / "unplugged").rename(drive)
    assert (listed(home)["Q8_0"].found.path, listed(home)["Q8_0"].ours) == (path, True)


def test_a_locked_drive_counts_as_unplugged(published, home, tmp_path, monkeypatch):
    """Windows gives errors for BitLocker and for a server that is away which neither pathlib nor realpath forgives."""
    usual, drive = get(home), choose(home, tmp_path / "D")
    get(home, "Q8_0")
    drive.rename(tmp_path / "locked")

    def refusing(call):
        def guarded(path=".", *more, **named):
            if str(path).startswith(str(drive)):
                raise OSError(errno.EINVAL, "This drive is locked by BitLocker Drive Encryption", str(path))
            return call(path, *more, **named)

        return guarded

    for owner, name in ((os.path, "realpath"), (os, "stat"), (os, "scandir")):
        monkeypatch.setattr(owner, name, refusing(getattr(owner, name)))
    assert (list(listed(home)), get(home), Client(home).library.unfinished()) == (["Q4_K_M"], usual, [])
    with pytest.raises(UnfitDrive, match="Connect its drive"):
        get(home, "Q8_0")
    assert choose(home, tmp_path / "E") in get(home, "Q8_0").parents
    Client(home).library.delete(listed(home)["Q4_K_M"])
    assert list(listed(home)) == ["Q8_0"]


def test_a_full_drive_is_left_for_another(published, home, tmp_path, monkeypatch):
    variant, real = open_model(f"{REPO}:Q8_0", home, Job()).variants[0], shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda at: real(at) if at.name == "D" else real(at)._replace(free=1))
    with pytest.raises(UnfitDrive, match=r"too full.*choose another drive"):
        fetch(variant, None, Job(), home)
    assert choose(home, tmp_path / "D") in fetch(variant, None, Job(), home).path.parents


def test_fat32_takes_only_files_below_its_limit(home, tmp_path, monkeypatch):
    mounts = {tmp_path.anchor: "ntfs", os.path.realpath(tmp_path / "D"): "FAT32"}
    partitions = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    assert "FAT32" in DownloadFolders(home).choose(tmp_path / "D")
    folders = DownloadFolders(home)
    folders.require_room(folders.current, 1, 4 * GIB - 1, "the download")
    with pytest.raises(UnfitDrive, match=r"FAT32"):
        folders.require_room(folders.current, 1, 4 * GIB, "the download")
    assert folders.choose(tmp_path / "Dx") == ""


def test_a_folder_that_cannot_be_used_is_refused_and_one_with_other_files_is_kept_tidy(home, tmp_path, monkeypatch):
    (tmp_path / "games").mkdir()
    (file := tmp_path / "games" / "save.dat").touch()
    assert choose(home, file.parent) == choose(home, file.parent) == file.parent / "Elbowroom models"
    for wrong in (file, tmp_path / "no" / "drive"):
        with pytest.raises(Problem, match=r"[Cc]hoose"):
            choose(home, wrong)
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=PermissionError(13, "denied")))
    with pytest.raises(Problem, match=r"denied. Choose a folder that you may write to"):
        choose(home, tmp_path / "locked")
    assert DownloadFolders(home).current == file.parent / "Elbowroom models"


def test_the_command_line_chooses_and_obeys(published, home, with_engine, tmp_path):
    assert elbowroom_json("models", "--download-folder", tmp_path / "D")["download_folder"] == str(tmp_path / "D")
    elbowroom("pull", f"{REPO}:Q8_0").check_returncode()
    shown = elbowroom_json("models", "--download-folder", "default")
    assert (shown["download_folder"], len(contents(tmp_path / "D"))) == (str(tmp_path / "hub"), 1)
    assert any(tmp_path / "D" in Path(each["file"]).parents for each in shown["models"])


def test_a_sparse_file_counts_by_its_blocks_and_its_links_not_at_all(home, hollow, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    if not write_sparse(file := folder / "a.gguf", start := hollow("tiny").read_bytes(), GIB):
        pytest.skip("this disk has no sparse files")
    os.link(file, folder / "b.gguf")
    if has_symlinks():
        (folder / "c.gguf").symlink_to(file)
    Client(home).library.add_folder(folder)
    (model,) = listed(home).values()
    taken = GIB if IS_WINE else len(start)  # Wine's GetCompressedFileSizeW gives a file's length.
    assert taken <= model.size_on_disk < taken + MIB


def test_settings_with_and_without_a_chosen_drive_open(home):
    home.root.mkdir(parents=True, exist_ok=True)
    stored = {"settings.json": ("", ()), "settings-with-drives.json": ("/mnt/e/Elbowroom models", ("/mnt/d/models",))}
    for name, expected in stored.items():
        shutil.copy(Path(__file__).parents[1] / "store" / "samples" / name, home.root / "settings.json")
        saved = Client(home).settings.load()
        assert (saved.theme, (saved.download_folder, saved.earlier_download_folders)) == ("dark", expected)
