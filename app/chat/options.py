"""Stores each model's default options for new chats, and the named system prompts."""

import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from elbowroom.app.chat.conversation import settings_text
from elbowroom.app.chat.store import Options
from elbowroom.app.common.text import one_line
from elbowroom.app.store.document import Content, Document, Records
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import salvage

# Format 1 had only "models": the options last used with each model, which nobody had chosen as a default.
# Format 2 reads that section as choices, and keeps the defaults in a section of their own.
# Format 3 keeps prompts by name. The choices count among them, and move to that section when it first changes.
FORMAT = 3
LONGEST_NAME = 60


class ModelChatOptions:
    """Keeps the options by the real path of each model's file, so that all links to a file share them."""

    def __init__(self, home: Home) -> None:
        self._document = Document(home.root / "chat_options.json", FORMAT)
        self._defaults = Records(self._document, "defaults", Options)

    def default(self, path: Path | str) -> Options | None:
        return self._defaults.load().get(os.path.realpath(path))

    def set_default(self, path: Path | str, options: Options) -> None:
        if options == Options():
            self.clear_default(path)
        else:
            self._defaults.save(os.path.realpath(path), options)

    def clear_default(self, path: Path | str) -> None:
        self._defaults.forget(os.path.realpath(path).__eq__)

    def prompts(self) -> dict[str, Options]:
        """Return the saved prompts by name. One from an earlier release may bring settings with it."""
        return _prompts(self._document.read())

    def change_prompts(self, changes: Mapping[str, Options | None]) -> None:
        """Save each prompt under its name, or delete it if it is None."""

        def changed(content: Content) -> Content:
            prompts = {**_prompts(content), **changes}
            return {"prompts": {name: each for name, each in prompts.items() if each}, "models": {}}

        self._document.update(changed)


def options_line(options: Options) -> str:
    return " · ".join(filter(None, (one_line(options.system_prompt, 200), settings_text(options))))


def _prompts(content: Content) -> dict[str, Options]:
    named, unnamed = (
        salvage(dict[str, Options], section if isinstance(section := content.get(key), dict) else {})
        for key in ("prompts", "models")
    )
    for options in reversed(unnamed.values()):
        if options != Options() and options not in named.values():
            start = one_line(options_line(options), LONGEST_NAME - 6)
            names = (start if number == 1 else f"{start} ({number})" for number in count(1))
            named[next(name for name in names if name not in named)] = options
    return named
