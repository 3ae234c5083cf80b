"""Builds the Windows bundle under Wine with the real model, and checks that it fails its smoke test once damaged.

    .venv/bin/python -m tests.packaging.under_wine

It takes minutes, so .ci/run starts it and pytest does not. The bundle is left in dist/Elbowroom.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath

from bundle.places import DIST, FOLDER, PACKAGING, ROOT

from tests.support import real
from tests.support.windows import rig

# Each piece, and the check that must miss it.
PIECES = {
    "libssl-3-x64.dll": "tls",
    "sqlite3.dll": "sqlite",
    "liblzma.dll": "compression",
    "chardet/models": "code_pages",
    "cryptography/hazmat/bindings/_rust.pyd": "pdf",
    "llama_cpp/lib/llama-quantize.exe": "conversion",
}


def main():
    model = rig.windows_path(real.model())
    with windows() as variables:
        engine = PureWindowsPath(variables["ELBOWROOM_TEST_ENGINE"]).parent
        if run(variables, "build.py", "--engine", engine, "--model", model, "--folder-only")[0]:
            sys.exit("The Windows bundle could not be built, or failed its smoke test.")
        with ExitStack() as restore:
            for piece in (FOLDER / "_internal" / name for name in PIECES):
                restore.callback(piece.rename(DIST / piece.name).rename, piece)
            program = rig.windows_path(FOLDER / "elbowroom.exe")
            status, output = run(variables, "smoke.py", program, "--model", model, quietly=True)
    missed = [piece for piece, check in PIECES.items() if f"failed its check of {check}:" not in output]
    if missed or not status:
        sys.exit(f"The smoke test did not fail for the lack of {missed or 'anything'}:\n{output}")
    print(f"ok: the smoke test misses each of {len(PIECES)} pieces that were taken out")


@contextmanager
def windows():
    """Yield the variables for a new drive C: that has Microsoft's C runtime, as Windows does.

    numpy needs that runtime. Python has a copy beside it, but the bundle's programs take the system's.
    """
    variables = rig.environment()
    python = Path(PureWindowsPath(variables["WINEPATH"].partition(";")[0]).as_posix().removeprefix("Z:"))
    with tempfile.TemporaryDirectory(dir=rig.CACHE) as scratch:
        rig._prefix(prefix := Path(scratch), python, None)
        (runtime := prefix / "drive_c/windows/system32/ucrtbase.dll").unlink()
        shutil.copy(python / runtime.name, runtime)
        variables["WINEPREFIX"] = str(prefix)
        variables["PIP_FIND_LINKS"] += f" {rig.windows_path(fetch_pyinstaller())}"
        try:
            yield variables
        finally:
            subprocess.run(["wineserver", "--kill"], env=variables)  # only this drive's programs


def run(variables, script, *arguments, quietly=False):
    """Run a script of packaging/ on a virtual screen, and return its status and its output."""
    command = ["xvfb-run", "-a", "wine", "python", rig.windows_path(PACKAGING / script), *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    lines = []
    with subprocess.Popen(command, env=variables, encoding="utf-8", errors="replace", **streams) as process:
        for line in process.stdout:
            lines.append(line)
            if not quietly and "not an Anaconda environment" not in line:  # each of PyInstaller's helpers says it
                print(line, end="", flush=True)
    return process.returncode, "".join(lines)


def fetch_pyinstaller():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    # pip judges markers by this machine, so the packages that only Windows needs are named.
    wanted = [*project["optional-dependencies"]["bundle"], "pefile", "pywin32-ctypes"]
    folder = rig.CACHE / "pyinstaller"
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--dest", folder]
    subprocess.run([*download, *rig.FOR_WINDOWS, *wanted], check=True)
    return folder


if __name__ == "__main__":
    main()
