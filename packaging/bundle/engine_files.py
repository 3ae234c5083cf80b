"""llama.cpp's programs and libraries, out of a wheel or a folder that may hold each library several times."""

import os
import platform
import re
import shutil
import sys
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from bundle.contents import Entry
from bundle.places import run
from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.discovery import BUNDLED_FOLDER

FOLDER = BUNDLED_FOLDER
NEEDED = ("llama-server", "llama-quantize")
PROGRAMS = (*NEEDED, "llama-fit-params", "llama-bench", "llama-gguf-split", "ggml-rpc-server")
_CORE = r"llama|ggml[\w-]*"
_OF_PROGRAMS = "|".join(("mtmd", "llama-common", *(f"{name}-impl" for name in PROGRAMS)))
_VISUAL_CPP = re.compile(r"(vcruntime|msvcp|vcomp)\w*\.dll", re.IGNORECASE)
_REBUILD = "Give --engine a folder with llama.cpp's programs, or a wheel from packaging/embedded_wheel.py."
# The spare Vulkan loader comes last, so that a driver's own is found first.
_RUNPATH = f"$ORIGIN:/usr/lib/{platform.machine()}-linux-gnu:/usr/lib64:/usr/lib:$ORIGIN/../../vulkan"


def gather(engine: Path, work: Path) -> Path:
    """Return the folder that holds the engine's files. A wheel is unpacked into `work`."""
    if not engine.is_dir():
        if not zipfile.is_zipfile(engine):
            raise Problem(f"{engine} is neither a folder nor a wheel.", _REBUILD)
        shutil.unpack_archive(engine, work, "zip")
        engine = work
    programs(files_in(engine))  # so that a missing one stops the build before the slow part
    return engine.resolve()


def files_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def libraries(files: Iterable[Path]) -> list[Entry]:
    """List the libraries of llama.cpp and ggml. Programs that are linked statically have none."""
    return _each_once(files, _CORE)


def programs(files: Collection[Path]) -> list[Entry]:
    """List llama-server and its siblings, with the libraries that only they need."""
    found = {file.stem: file for file in files if file.stem in PROGRAMS and file.suffix in ("", ".exe")}
    if missing := [name for name in NEEDED if name not in found]:
        raise Problem(f"The engine lacks {', '.join(missing)}.", _REBUILD)
    own = [entry for entry in _each_once(files, _OF_PROGRAMS) if entry.kind == "BINARY"]
    return [*(Entry(f"{FOLDER}/{file.name}", str(file), "BINARY") for file in found.values()), *own]


def without_copies(entries: Iterable[Entry], engine: Iterable[Entry]) -> list[Entry]:
    """PyInstaller also puts each library that another one needs into the top folder, where nothing loads it."""
    names = {entry.path.name for entry in engine}
    return [entry for entry in entries if entry.name not in names]


def self_contained(entries: Sequence[Entry], work: Path) -> list[Entry]:
    """Let the programs find their libraries unaided. A child gets no library path, which would break GPU drivers."""
    engine = [entry for entry in entries if str(entry.path.parent) == FOLDER and entry.kind == "BINARY"]
    if sys.platform == "win32":  # beside the programs, or an outdated one in System32 would be loaded instead
        runtime = (entry for entry in entries if _VISUAL_CPP.fullmatch(entry.path.name))
        beside = {f"{FOLDER}/{each.path.name}".lower(): each.source for each in runtime}
        present = {str(entry.path).lower() for entry in engine}
        return [*entries, *(Entry(name, source, "BINARY") for name, source in beside.items() if name not in present)]
    names = {entry.name for entry in entries}
    if sys.platform == "darwin":  # PyInstaller points every binary at the top folder
        unlinked = (each for each in engine if each.path.suffix == ".dylib" and each.path.name not in names)
        return [*entries, *(Entry(each.path.name, each.name, "SYMLINK") for each in unlinked)]
    openmp = [Entry(f"{FOLDER}/{name}", f"../../{name}", "SYMLINK") for name in names if name.startswith("libgomp")]
    return [*(_with_runpath(entry, work) if entry in engine else entry for entry in entries), *openmp]


def _with_runpath(entry: Entry, work: Path) -> Entry:
    work.mkdir(parents=True, exist_ok=True)
    copy = shutil.copy(entry.source, work / entry.path.name)
    run("patchelf", "--set-rpath", _RUNPATH if "ggml-vulkan" in entry.name else "$ORIGIN", copy)
    return entry._replace(source=str(copy))


def _each_once(files: Iterable[Path], stems: str) -> list[Entry]:
    """List each library under the name by which the others ask for it. Its shortest name becomes a link."""
    copies: dict[str, list[Path]] = defaultdict(list)
    for file in sorted({file.name: file for file in files}.values(), key=lambda file: (len(file.name), file.name)):
        if match := re.fullmatch(rf"(?:lib)?({stems})(?:\.\d+)*\.(?:so|dylib|dll)(?:\.\d+)*", file.name):
            copies[match[1]].append(file)
    entries = []
    for names in copies.values():
        kept = names[:2][-1]  # libllama.so.1, of libllama.so, libllama.so.1 and libllama.so.1.0.0
        entries.append(Entry(f"{FOLDER}/{kept.name}", str(kept), "BINARY"))
        if kept is not names[0]:
            entries.append(Entry(f"{FOLDER}/{names[0].name}", kept.name, "SYMLINK"))
    return entries


def spare_loader(engine: Iterable[Entry]) -> list[Entry]:
    """A Vulkan build cannot load without Vulkan's loader, which a computer with no GPU driver lacks."""
    if not any("ggml-vulkan" in entry.name for entry in engine):
        return []
    if sys.platform == "win32":
        sdk = os.environ.get("VULKAN_SDK")
        folders = (Path(sdk), Path(sdk).parent) if sdk else ()
        found = [path for at in folders for path in at.glob("runtime/**/vulkan-1.dll") if "x86" not in path.parts]
    else:
        found = [
            path for at in ("*-linux-gnu/", "../lib64/", "") for path in Path("/usr/lib").glob(f"{at}libvulkan.so.1")
        ]
        found.sort(key=lambda path: "i386" in str(path))
    if not found:
        next_step = "Install libvulkan1; on Windows, unpack the Vulkan runtime components in VULKAN_SDK/runtime."
        raise Problem("The engine uses Vulkan, and there is no Vulkan loader to ship with it.", next_step)
    return [Entry(f"vulkan/{found[0].name}", str(found[0]), "BINARY")]
