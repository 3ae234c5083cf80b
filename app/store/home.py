"""Says in which folders Elbowroom keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def default(cls) -> Self:
        chosen = os.environ.get("ELBOWROOM_HOME")
        return cls(Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("elbowroom", False))

    @property
    def engines(self) -> Path:
        return self.root / "engines"

    @property
    def imported_models(self) -> Path:
        return self.root / "models"

    @property
    def header_cache(self) -> Path:
        return self.root / "cache" / "headers"

    @property
    def logs(self) -> Path:
        return self.root / "logs"
