#!/usr/bin/env python3
"""Compiles llama.cpp once, into the user's cache folder, and prints the wheel's path.

The wheel is llama-cpp-python's, with llama-server and its sibling programs added. pip's own build has no programs.
This one runs on any processor with AVX2, or on any 64-bit ARM.
It needs only the standard library, pip and a C++ compiler; the Vulkan build needs the Vulkan SDK too.
"""

import argparse
import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = {
    "cpu": ["GGML_METAL=OFF"] if sys.platform == "darwin" else [],
    "vulkan": ["GGML_VULKAN=ON"],
    "metal": ["GGML_METAL=ON", "GGML_METAL_EMBED_LIBRARY=ON"],
}
PORTABLE = ["LLAVA_BUILD=OFF", "GGML_NATIVE=OFF"]
X86 = ["GGML_AVX2=ON", "GGML_FMA=ON", "GGML_F16C=ON"]
PROGRAMS = ["LLAMA_BUILD_TOOLS=ON", "LLAMA_BUILD_SERVER=ON", "LLAMA_TOOLS_INSTALL=ON", "GGML_RPC=ON"]
# Elbowroom has its own chat and does its own downloading.
LEFT_OUT = ["LLAMA_USE_PREBUILT_UI=OFF", "LLAMA_OPENSSL=OFF"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default="cpu")
    backend = parser.parse_args().backend
    print(cached_wheel(folder := cache_folder(backend)) or build(backend, folder))


def requirement() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return str(project["optional-dependencies"]["embedded"][0])


def cmake_arguments(backend: str) -> str:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    settings = PORTABLE + (X86 if is_x86 else []) + BACKENDS[backend] + PROGRAMS + LEFT_OUT
    return " ".join(f"-D{setting}" for setting in settings)


def cache_folder(backend: str) -> Path:
    """Return a folder that is named for all that decides the wheel's content, so that a change builds anew."""
    recipe = f"{requirement()} {sysconfig.get_platform()} {cmake_arguments(backend)}"
    return user_cache() / "elbowroom-wheels" / f"{backend}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def cached_wheel(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), None)


def user_cache() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def build(backend: str, folder: Path, toolchain: Mapping[str, str] | None = None) -> Path:
    """Compile the wheel into `folder`. `toolchain` holds environment variables for CMake."""
    print("Compiling llama.cpp. This takes about half an hour of processor time, once.", file=sys.stderr, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    variables = {"CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1), **os.environ, **(toolchain or {})}
    with tempfile.TemporaryDirectory(dir=folder) as unfinished:
        # pip's own cache knows nothing of CMAKE_ARGS, and would hand back another build.
        options = ["--no-deps", "--no-cache-dir", "--no-binary", "llama-cpp-python", "--wheel-dir", unfinished]
        command = [sys.executable, "-m", "pip", "wheel", *options, requirement()]
        if subprocess.call(command, env=variables | {"CMAKE_ARGS": cmake_arguments(backend)}, stdout=sys.stderr):
            sys.exit("The wheel could not be built.\nInstall a C++ compiler, and for Vulkan its headers and glslc.")
        built = next(Path(unfinished).glob("*.whl"))
        return built.replace(folder / built.name)


if __name__ == "__main__":
    main()
