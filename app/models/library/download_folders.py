"""Knows the folder that downloads and conversions go to, and those that they went to before. No model is ever moved."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elbowroom.app.common.errors import DISK_IS_FULL, Problem, using_file
from elbowroom.app.common.units import GIB, size_text
from elbowroom.app.models.library.places import Surroundings, hub_cache
from elbowroom.app.store.files import SPARE_SPACE, real_path
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore

ANOTHER_DRIVE = "choose another drive in Settings, or with `elbowroom models --download-folder FOLDER`"
SPACE_FOR_A_MODEL = 5 * GIB
_OWN_FOLDER = "Elbowroom models"
_CONVERTED = "converted"
_IN_A_CACHE = ("models--", "datasets--", "spaces--", ".", "version", "CACHEDIR.TAG", "desktop.ini", _CONVERTED)
_FAT, _LARGEST_ON_FAT = ("vfat", "msdos", "fat", "fat32"), 4 * GIB - 1


class UnfitDrive(Problem):
    """The download folder cannot take a model, so choosing another is a remedy."""

    def __init__(self, what: str, other_remedy: str) -> None:
        super().__init__(what, f"{other_remedy}, or {ANOTHER_DRIVE}.")


@dataclass(frozen=True)
class DownloadDrive:
    folder: Path
    free: int | None  # None while it is not connected
    is_chosen: bool

    @property
    def headline(self) -> str:
        return "Not connected" if self.free is None else f"{size_text(self.free)} free"

    @property
    def is_tight(self) -> bool:
        return (self.free or 0) < SPACE_FOR_A_MODEL


class DownloadFolders:
    """Reads the choice once. A chosen folder is laid out as the Hub's cache is, with the conversions in a subfolder."""

    def __init__(self, home: Home, usual: Path | None = None) -> None:
        """`usual` is the Hub's own cache, for a caller that has already paid for importing the Hub's client."""
        self._home, self._settings = home, SettingsStore(home)
        saved = self._settings.load()
        self.usual = usual or hub_cache(Surroundings.here())
        self.chosen = _absolute(saved.download_folder)
        earlier = filter(None, map(_absolute, saved.earlier_download_folders))
        self.earlier = [each for each in earlier if each != self.chosen]

    @property
    def current(self) -> Path:
        return self.chosen or self.usual

    @cached_property
    def caches(self) -> list[Path]:
        """List every folder that may hold downloads, with the current one first. Two names for one count once."""
        found: dict[Path, Path] = {}
        for each in (self.current, *self.earlier, self.usual):
            found.setdefault(real_path(each), each)
        return list(found.values())

    @property
    def conversions(self) -> list[Path]:
        """List every folder that may hold conversions, with the current one first."""
        folders = dict.fromkeys((self.chosen, *self.earlier, None))
        return [each / _CONVERTED if each else self._home.imported_models for each in folders]

    @property
    def absent(self) -> list[Path]:
        """List the chosen folders, present and past, whose drives are not connected."""
        return [each for each in (self.chosen, *self.earlier) if each and not os.path.isdir(each)]  # noqa: PTH112 - never raises

    @property
    def fault(self) -> UnfitDrive | None:
        if self.chosen in self.absent:
            return UnfitDrive(f"The download folder {self.chosen} is not there.", "Connect its drive")
        return None

    def drive(self) -> DownloadDrive:
        return DownloadDrive(self.current, self.free_space(), self.chosen is not None)

    def free_space(self) -> int | None:
        """Return None while the drive is not connected."""
        with suppress(OSError, StopIteration):
            nearest = next(each for each in (self.current, *self.current.parents) if each.exists())
            return None if self.fault else shutil.disk_usage(nearest).free
        return None

    def require_room(self, folder: Path, size: int, largest: int, purpose: str) -> None:
        """Refuse to write `size` bytes, in files of up to `largest`, to a download or conversion folder that is unfit.

        A chosen folder is never made again here: with its drive unplugged, that would fill the system's drive.
        """
        if fault := self.fault:
            raise fault
        try:
            _try_writing(folder)
        except Problem as problem:
            raise UnfitDrive(problem.what, "Make that folder writable") from problem
        if largest > _LARGEST_ON_FAT and _file_system(folder) in _FAT:
            what = f"{folder} is on a FAT32 drive, which holds no file of 4 GiB or more"
            raise UnfitDrive(f"{what}, and {purpose} needs one of {size_text(largest)}.", "Take a smaller quant")
        with using_file(folder):
            free = shutil.disk_usage(folder).free
        if free < size + SPARE_SPACE:
            raise UnfitDrive(
                f"The disk is too full: {purpose} needs {size_text(size)} in {folder}, and {size_text(free)} is free.",
                f"Free {size_text(size + SPARE_SPACE - free)} there",
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Name the drive as the cause where it is unplugged, or fills up, while a model is written to it."""
        if fault := self.fault:
            raise fault
        try:
            yield
        except Problem as problem:
            if fault := self.fault:
                raise fault from problem
            if problem.what.startswith(DISK_IS_FULL):
                raise UnfitDrive(problem.what, "Free some space there") from problem
            raise

    def counterparts(self, repository: Path) -> list[Path]:
        """Find a repository's folders in the other download folders."""
        others = (real_path(cache / repository.name) for cache in self.caches)
        here = real_path(repository)
        return [each for each in dict.fromkeys(others) if each != here and os.path.isdir(each / "snapshots")]  # noqa: PTH112

    def snapshots_elsewhere(self, folder: Path) -> list[Path]:
        """Find where the projector or head of a model in `folder` is, if it came before or after a change of drive."""
        repository = next((each.parent for each in folder.parents if each.name == "snapshots"), None)
        if not repository or not repository.name.startswith("models--") or not self.caches[1:]:
            return []
        return [snapshot for each in self.counterparts(repository) for snapshot in sorted(each.glob("snapshots/*"))]

    def choose(self, folder: Path | None) -> str:
        """Send downloads to `folder` from now on, or with None to the Hub's cache. Return what its drive lacks."""
        if folder and real_path(folder) == real_path(self.usual):
            folder = None
        if folder:
            folder = self._own_folder_in(real_path(folder))
            try:
                _try_writing(folder)
            except Problem as problem:
                raise Problem(problem.what, "Choose a folder that you may write to.") from problem
        self._settings.keep_download_folder(str(folder or ""))
        return _lack_of(folder) if folder else ""

    def forget(self, folder: Path) -> None:
        """Stop looking in an earlier folder. Its files stay as they are."""
        self._settings.forget_download_folder(str(folder))

    def _own_folder_in(self, folder: Path) -> Path:
        """Keep out of other files' way, and off a mount point, which stays behind when its drive is unplugged."""
        with using_file(folder):
            if folder.is_file():
                raise Problem(f"{folder} is a file.", "Choose a folder.")
            if not folder.exists():
                if not folder.parent.is_dir():
                    raise Problem(f"{folder.parent} is not there.", "Connect its drive, or choose another folder.")
                return folder
            is_a_cache = all(each.name.startswith(_IN_A_CACHE) for each in folder.iterdir())
        is_ours = folder in self.caches or folder.name == _OWN_FOLDER
        return folder if is_ours or (is_a_cache and not os.path.ismount(folder)) else folder / _OWN_FOLDER


def _absolute(text: str) -> Path | None:
    return Surroundings.here().path(text)


def _try_writing(folder: Path) -> None:
    with using_file(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # On Windows, tempfile would try other names for ever in a folder that refuses them all.
        with (trial := folder / f".trial-{os.urandom(8).hex()}").open("xb"):
            pass
        trial.unlink()


def _lack_of(folder: Path) -> str:
    if _file_system(folder) in _FAT:
        return "This drive is FAT32, which holds no file of 4 GiB or more. For larger models, choose another drive."
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".trial-") as trial:
            Path(trial, "file").touch()
            try:
                Path(trial, "link").symlink_to("file")
            except OSError:
                os.link(Path(trial, "file"), Path(trial, "link"))
    except OSError:
        return (
            "This drive cannot link files. Models run from it all the same, but one may be downloaded again when its "
            "repository changes. To avoid that, choose a drive that is not exFAT."
        )
    return ""


def _file_system(folder: Path) -> str:
    import psutil

    real = real_path(folder)
    mounts = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    # Of two on one mount point, the later hides the earlier.
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype.lower() if mounts else ""
