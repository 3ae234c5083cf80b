"""Knows where each tool keeps its models, on each system."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from elbowroom.app.common.text import UnreadableText, decode_saved
from elbowroom.app.store.schema import json_object

_LONGEST_SETTINGS = 1 << 20


class LibrarySource(StrEnum):
    CONVERTED = "converted"
    HUB = "hub"
    OLLAMA = "ollama"
    LLAMA_CPP = "llama.cpp"
    LM_STUDIO = "lm_studio"
    JAN = "jan"
    GPT4ALL = "gpt4all"
    FOLDER = "folder"
    OPENED = "opened"


SOURCE_NAMES = {
    LibrarySource.CONVERTED: "Converted",
    LibrarySource.HUB: "Hub cache",
    LibrarySource.OLLAMA: "Ollama",
    LibrarySource.LLAMA_CPP: "llama.cpp",
    LibrarySource.LM_STUDIO: "LM Studio",
    LibrarySource.JAN: "Jan",
    LibrarySource.GPT4ALL: "GPT4All",
    LibrarySource.FOLDER: "Your folder",
    LibrarySource.OPENED: "Your file",
}


@dataclass(frozen=True)
class Place:
    source: LibrarySource
    path: Path  # a folder, or one model's file


@dataclass(frozen=True)
class Surroundings:
    system: str  # as sys.platform
    user: Path
    variables: Mapping[str, str]
    root: Path = Path("/")

    @classmethod
    def here(cls) -> Self:
        return cls(sys.platform, Path(os.path.expanduser("~")), os.environ)  # noqa: PTH111 - pathlib raises without a home

    def path(self, text: object) -> Path | None:
        """Make a path of a variable or of another tool's setting, which may hold anything."""
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            return None
        text = text.strip()
        return self.user / text[2:] if text[:2] in ("~", "~/", "~\\") else Path(text).absolute()

    def variable(self, name: str) -> Path | None:
        return self.path(self.variables.get(name))

    @property
    def cache(self) -> Path:
        return self._folder("XDG_CACHE_HOME", ".cache", "Caches", "Local")

    @property
    def local_data(self) -> Path:
        return self._folder("XDG_DATA_HOME", ".local/share", "Application Support", "Local")

    @property
    def data(self) -> Path:
        return self._folder("XDG_DATA_HOME", ".local/share", "Application Support", "Roaming")

    @property
    def config(self) -> Path:
        return self._folder("XDG_CONFIG_HOME", ".config", "Application Support", "Roaming")

    def _folder(self, xdg: str, linux: str, mac: str, windows: str) -> Path:
        if self.system == "win32":
            return self.variable("LOCALAPPDATA" if windows == "Local" else "APPDATA") or self.user / "AppData" / windows
        return self.user / "Library" / mac if self.system == "darwin" else self.variable(xdg) or self.user / linux


def known_places(around: Surroundings) -> list[Place]:
    """List places whether they exist or not. A usual folder counts beside its override, as models get left behind."""
    tools = {
        LibrarySource.HUB: _hub,
        LibrarySource.OLLAMA: _ollama,
        LibrarySource.LLAMA_CPP: _llama_cpp,
        LibrarySource.LM_STUDIO: _lm_studio,
        LibrarySource.JAN: _jan,
        LibrarySource.GPT4ALL: _gpt4all,
    }
    places = (Place(source, path) for source, paths in tools.items() for path in paths(around) if path)
    return list(dict.fromkeys(places))


def settings_text(path: Path) -> str:
    """Read another tool's file, or return an empty string if it cannot be read."""
    try:
        return decode_saved(path.read_bytes()) if path.is_file() and path.stat().st_size < _LONGEST_SETTINGS else ""
    except (OSError, UnreadableText):
        return ""


def settings_json(path: Path) -> dict[str, Any]:
    """Return another tool's JSON object, or an empty one where it cannot be read."""
    return json_object(settings_text(path)) or {}


def matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def hub_cache(around: Surroundings) -> Path:
    """Return the one cache that the Hub's client uses."""
    home = around.variable("HF_HOME") or (around.variable("XDG_CACHE_HOME") or around.user / ".cache") / "huggingface"
    return around.variable("HF_HUB_CACHE") or around.variable("HUGGINGFACE_HUB_CACHE") or home / "hub"


def _hub(around: Surroundings) -> Iterator[Path | None]:
    yield hub_cache(around)


def _llama_cpp(around: Surroundings) -> Iterator[Path | None]:
    yield from (around.variable("LLAMA_CACHE"), around.cache / "llama.cpp", around.user / ".llamabarn")


def _ollama(around: Surroundings) -> Iterator[Path | None]:
    yield from (around.variable("OLLAMA_MODELS"), around.user / ".ollama/models")
    if around.system == "linux":  # it runs as a service, with variables of its own
        units = around.root / "etc/systemd/system"
        for unit in (units / "ollama.service", *matching(units, "ollama.service.d/*.conf")):
            pattern = r'^\s*Environment=.*?(?:"OLLAMA_MODELS=([^"\n]+)|OLLAMA_MODELS="([^"\n]+)|OLLAMA_MODELS=(\S+))'
            yield from (around.path("".join(each)) for each in re.findall(pattern, settings_text(unit), re.MULTILINE))
        yield around.root / "usr/share/ollama/.ollama/models"


def _lm_studio(around: Surroundings) -> Iterator[Path | None]:
    moved = around.path(settings_text(around.user / ".lmstudio-home-pointer"))
    for home in filter(None, (moved, around.user / ".lmstudio", around.user / ".cache/lm-studio")):
        yield from (around.path(settings_json(home / "settings.json").get("downloadsFolder")), home / "models")


def _jan(around: Surroundings) -> Iterator[Path | None]:
    for home in (around.data / "Jan", around.config / "Jan"):
        moved = around.path(settings_json(home / "settings.json").get("data_folder"))
        for data in filter(None, (moved, home / "data")):
            yield from (data / "llamacpp/models", data / "models")
            for card in matching(data, "llamacpp/models/*/model.yml"):  # an imported file stays where it was
                for named in re.findall(r"^model_path:(.*)", settings_text(card), re.MULTILINE):
                    if Path(path := named.strip().strip("\"'")).is_absolute():
                        yield around.path(path)


def _gpt4all(around: Surroundings) -> Iterator[Path | None]:
    settings = around.user / ".config/gpt4all.io" if around.system == "darwin" else around.config / "nomic.ai"
    for named in re.findall(r"^modelPath=(.*)", settings_text(settings / "GPT4All.ini"), re.MULTILINE):
        yield around.path(named.strip().strip('"'))
    yield from (around.local_data / "nomic.ai/GPT4All", around.user / ".cache/gpt4all")
