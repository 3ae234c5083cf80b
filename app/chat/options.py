"""Stores each model's default options for new chats, and the option sets that are kept as choices."""

import os
from pathlib import Path

from elbowroom.app.chat.store import Options
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home

# Format 1 had only "models": the options last used with each model, which nobody had chosen as a default.
# Format 2 reads that section as choices, and keeps the defaults in a section of their own.
FORMAT = 2


class ModelChatOptions:
    """Keeps the options by the real path of each model's file, so that all links to a file share them."""

    def __init__(self, home: Home) -> None:
        document = Document(home.root / "chat_options.json", FORMAT)
        self._defaults, self._choices = Records(document, "defaults", Options), Records(document, "models", Options)

    def default(self, path: Path | str) -> Options | None:
        return self._defaults.load().get(os.path.realpath(path))

    def set_default(self, path: Path | str, options: Options) -> None:
        if options == Options():
            self.clear_default(path)
        else:
            self._defaults.save(os.path.realpath(path), options)

    def clear_default(self, path: Path | str) -> None:
        self._defaults.forget(os.path.realpath(path).__eq__)

    def choices(self) -> list[Options]:
        """Return each choice once, newest first."""
        stored = [each for each in reversed(self._choices.load().values()) if each != Options()]
        return [each for index, each in enumerate(stored) if each not in stored[:index]]

    def remove_choice(self, options: Options) -> None:
        keys = {key for key, each in self._choices.load().items() if each == options}
        self._choices.forget(keys.__contains__)
