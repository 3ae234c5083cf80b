"""Which of the files that PyInstaller finds are shipped."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bundle.licences import QT_MODULES, qt_module


class Entry(NamedTuple):
    """A row of one of PyInstaller's tables."""

    name: str  # inside the bundle
    source: str  # for a link, its target
    kind: str

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.replace("\\", "/"))


# Left to the system, with Debian's name for each. A GPU driver or a desktop theme needs its own system's copy.
HOST_LIBRARIES = {
    **dict.fromkeys(("ld-linux-x86-64", "ld-linux-aarch64", "libc", "libm", "libmvec", "libdl"), "libc6"),
    **dict.fromkeys(("libpthread", "librt", "libutil", "libresolv"), "libc6"),
    **dict.fromkeys(("libglib-2.0", "libgthread-2.0", "libgobject-2.0", "libgio-2.0"), "libglib2.0-0"),
    **{f"libxcb-{part}": f"libxcb-{part}0" for part in ("glx", "randr", "render", "shape", "shm", "xfixes", "xinput")},
    **{f"libxcb-{part}": f"libxcb-{part}1" for part in ("sync", "xkb")},
    **{name: f"{name}0" for name in ("libwayland-client", "libwayland-cursor", "libxkbcommon")},
    **{name: f"{name.lower()}1" for name in ("libEGL", "libGL", "libX11-xcb", "libxcb", "libfontconfig")},
    **{name: f"{name}1" for name in ("libexpat", "libzstd")},
    **dict.fromkeys(("libbrotlicommon", "libbrotlidec"), "libbrotli1"),
    "libX11": "libx11-6",
    "libdbus-1": "libdbus-1-3",
    "libfreetype": "libfreetype6",
    "libgcc_s": "libgcc-s1",
    "libgssapi_krb5": "libgssapi-krb5-2",
    "libstdc++": "libstdc++6",
    "libxkbcommon-x11": "libxkbcommon-x11-0",
    "libz": "zlib1g",
}
OPTIONAL_PLUGIN = "libqgtk3.so"  # Qt skips it where GTK is not installed
_QT_PLUGINS = {
    "platforms": ("xcb", "wayland", "offscreen", "windows", "cocoa"),
    "platformthemes": ("gtk3", "xdgdesktopportal"),
    "platforminputcontexts": ("compose", "ibus"),
    "imageformats": ("svg", "qico", "jpeg"),
    "iconengines": ("svg",),
    "wayland-decoration-client": ("adwaita", "bradient"),
    "wayland-shell-integration": ("xdg-shell",),
}
# Qt needs Windows's own ICU, which a copy from the builder's PATH would hide.
_UNUSED = ("PySide6/*translations/*", "PySide6/opengl32sw.dll", "icu*.dll")
# PyInstaller takes these for Qt from anywhere on PATH. Qt does without them, but conda's Python has the same names.
_OPENSSL = ("libcrypto-3-x64.dll", "libssl-3-x64.dll")
_VULKAN_LOADERS = ("libvulkan.so.1", "vulkan-1.dll")  # see engine_files.spare_loader


def select(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if _is_wanted(entry.path) and not _is_stray_openssl(entry)]


def without_unneeded_libraries(entries: Sequence[Entry], needs: Callable[[Path], Iterable[str]]) -> list[Entry]:
    """Keep only those of Linux's libraries that our own binaries need and that a desktop may lack."""
    binaries = [entry for entry in entries if entry.kind in ("BINARY", "EXTENSION")]
    unneeded = {entry.name: entry for entry in binaries if _is_from_system(entry)}
    waiting = [entry for entry in binaries if entry.name not in unneeded and entry.path.name != OPTIONAL_PLUGIN]
    while waiting:
        for name in needs(Path(waiting.pop().source)):
            if name in unneeded and host_package(name) is None:
                waiting.append(unneeded.pop(name))
    return [entry for entry in entries if entry.name not in unneeded]


def without_dead_links(entries: Sequence[Entry]) -> list[Entry]:
    """PyInstaller links each library into the top folder, also those that were dropped since."""
    present = {entry.path for entry in entries}
    return [
        entry
        for entry in entries
        if entry.kind != "SYMLINK" or len(entry.path.parts) > 1 or PurePosixPath(entry.source) in present
    ]


def host_package(library: str) -> str | None:
    return HOST_LIBRARIES.get(library.partition(".so")[0])


def _is_wanted(path: PurePosixPath) -> bool:
    if str(path).lower() in _VULKAN_LOADERS or any(fnmatch(str(path), pattern) for pattern in _UNUSED):
        return False
    if path.parts[0] == "PySide6" and path.parent.parent.name == "plugins":
        return any(word in path.name for word in _QT_PLUGINS.get(path.parent.name, ()))
    return qt_module(str(path)) in (None, *QT_MODULES)


def _is_stray_openssl(entry: Entry) -> bool:
    return entry.path.name in _OPENSSL and not Path(entry.source).is_relative_to(sys.base_prefix)


def _is_from_system(entry: Entry) -> bool:
    return entry.kind == "BINARY" and bool(re.fullmatch(r"lib(?!python)[^/]+\.so[^/]*", entry.name))
