"""Stores the user's settings."""

from dataclasses import dataclass
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home

OFFICIAL_RELEASES = "https://api.github.com/repos/ggml-org/llama.cpp/releases"


@dataclass(frozen=True)
class UserSettings:
    theme: str = "system"
    purpose: str = "chat"
    preference: str = "balanced"
    engine: str = ""  # the user's own llama-server; empty to find or install one
    release_url: str = OFFICIAL_RELEASES
    model_folders: tuple[str, ...] = ()  # searched for models, beside the places that other tools use
    # Closing with a model running goes to the "tray" or does "quit". Empty means that the user is asked.
    on_close: str = ""
    make_room: str = "auto"  # It may also be "ask".
    make_room_for: tuple[str, ...] = ()  # programs that get the whole GPU as soon as they start
    download_folder: str = ""  # Empty means the Hub's own cache.
    earlier_download_folders: tuple[str, ...] = ()  # Their models stay where they are.


class SettingsStore:
    def __init__(self, home: Home) -> None:
        self._document = Document(home.root / "settings.json")

    def load(self) -> UserSettings:
        return self._document.load(UserSettings)

    def fault(self) -> Problem | None:
        """Return the problem that makes `load` give the defaults although there is a file."""
        try:
            self._document.require()
        except Problem as problem:
            return problem
        return None

    def save(self, **changes: object) -> None:
        self._document.update(lambda _: changes)

    def keep_download_folder(self, folder: str) -> None:
        def change(old: UserSettings) -> dict[str, Any]:
            earlier = dict.fromkeys((old.download_folder, *old.earlier_download_folders))
            return {"download_folder": folder, "earlier_download_folders": [x for x in earlier if x and x != folder]}

        self._document.change(UserSettings, change)

    def forget_download_folder(self, folder: str) -> None:
        def change(old: UserSettings) -> dict[str, Any]:
            return {"earlier_download_folders": [each for each in old.earlier_download_folders if each != folder]}

        self._document.change(UserSettings, change)

    def keep_model_folder(self, folder: str, kept: bool) -> None:
        def change(old: UserSettings) -> dict[str, Any]:
            others = [each for each in old.model_folders if each != folder]
            return {"model_folders": [*others, folder] if kept else others}

        self._document.change(UserSettings, change)
