#!/usr/bin/env python3
"""Builds dist/Elbowroom and this system's downloads. It sets itself up, and needs only the standard library."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parent))

import start  # noqa: E402

_TOOLS = [start.Need("objdump", "binutils", "binutils", "binutils"), start.Need("xz", "xz-utils", "xz", "xz")]
_TOOLS += start.PATCHELF


def main() -> int:
    options = _parse()
    if sys.version_info[:2] < start.OLDEST_PYTHON:
        start.fail("The build needs Python 3.11 or later.", "Run it with a newer Python.")
    if options.engine and not options.engine.exists():
        start.fail(
            f"There is no engine at {options.engine}.", "Correct the path, or leave --engine out to compile one."
        )
    loader = start.VULKAN if options.backend == "vulkan" else []
    start.install_system_packages(required=start.QT + start.X11 + start.ENGINE + loader + _TOOLS, helpful=[])
    # An environment of its own, so that nothing from a developer's is shipped.
    start.VENV = start.ROOT / "build" / "venv"
    start.SCRIPTS = start.VENV / start.SCRIPTS.name
    start.install_python_packages({"bundle"})
    python = start.program("python")
    command = [python, "-m", "bundle", str(options.engine or _compile_engine(python, options.backend))]
    command += ["--model", options.model] if options.model else []
    command += ["--folder-only"] if options.folder_only else []
    return subprocess.call(command, env=os.environ | {"PYTHONPATH": str(HERE)})


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backend",
        choices=("cpu", "vulkan", "metal"),
        default="metal" if sys.platform == "darwin" else "cpu",
        help="of the included llama.cpp; vulkan needs the Vulkan SDK (default: %(default)s)",
    )
    parser.add_argument(
        "--engine",
        "--wheel",
        type=Path,
        metavar="PATH",
        help="a folder with llama.cpp's programs, or a wheel that embedded_wheel.py has built",
    )
    parser.add_argument("--model", help="a GGUF file or owner/repo for the smoke test (default: a generated one)")
    parser.add_argument("--folder-only", action="store_true", help="make no archive or installer")
    return parser.parse_args()


def _compile_engine(python: str, backend: str) -> Path:
    command = [python, str(HERE / "embedded_wheel.py"), "--backend", backend]
    built = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if built.returncode:
        start.fail("llama.cpp could not be compiled.", "Mend the error above, or pass --engine.")
    return Path(built.stdout.splitlines()[-1])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        start.fail("Stopped.", "Run the same command to start again.")
