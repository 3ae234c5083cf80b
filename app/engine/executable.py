"""What a child is started as, and what it inherits."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder, outside_environment

ENGINE_ARGUMENT = "_engine"  # first on a bundle's command line, it makes `elbowroom` the built-in engine


@dataclass(frozen=True)
class Executable:
    path: Path
    folder: Path  # its working folder, from which ggml loads back ends
    first_arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, program: "Path | Executable") -> "Executable":
        if isinstance(program, Executable):
            return program
        if sys.platform == "win32" and (bundle := bundle_folder()) and program.is_relative_to(bundle):
            # Windows searches PATH last, so the bundle's spare Vulkan loader serves only where there is no other.
            path = os.pathsep.join((outside_environment().get("PATH", ""), str(Path(bundle, "vulkan"))))
            return cls(program, program.parent, variables={"PATH": path})
        return cls(program, program.parent)

    def __str__(self) -> str:
        return "The built-in engine" if self.first_arguments else str(self.path)


def built_in_program(tool: str) -> Executable:
    """Ourselves, standing in for the one of llama.cpp's programs that is called `tool`."""
    python = Path(sys.executable)
    if bundle_folder():
        path = python.with_name("elbowroom.exe" if sys.platform == "win32" else "elbowroom")
        # Without this, PyInstaller takes the child for a worker whose library path is already set.
        return Executable(path, path.parent, (ENGINE_ARGUMENT, tool), {"PYINSTALLER_RESET_ENVIRONMENT": "1"})
    variables: dict[str, str] = {}
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe only starts the real one, whose memory would not be counted as ours.
        variables = {"__PYVENV_LAUNCHER__": sys.executable}
        python = Path(getattr(sys, "_base_executable", python))
    return Executable(python, Path(__file__).parents[2], ("-m", "elbowroom.app.engine.embedded", tool), variables)
