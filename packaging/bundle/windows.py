"""The installer, made with Inno Setup, and signing with the certificate that WINDOWS_CERTIFICATE_SHA1 names."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from bundle.places import DIST, FOLDER, ICONS, PACKAGING, run
from elbowroom.app import VERSION
from elbowroom.app.common.errors import Problem

_TIMESTAMPS = "http://timestamp.digicert.com"
_FILES_AT_ONCE = 50  # a command line holds 32,767 characters


def pack() -> list[Path]:
    compiler = _tool("ISCC.exe", "Inno Setup */ISCC.exe", "Install Inno Setup 6.3 or later")
    installer = DIST / f"Elbowroom-{VERSION}-windows-x64-setup.exe"
    values = {"Version": VERSION, "Folder": FOLDER, "Icon": ICONS / "elbowroom.ico"}
    flags = [f"/D{name}={value}" for name, value in values.items()]
    if signing := _signing_arguments():
        # Only Inno Setup can reach the uninstaller. To it, $q is a quote, $f is the file and $$ is a dollar sign.
        program = str(_signtool()).replace("$", "$$")
        flags += ["/DSigned", f"/Selbowroom=$q{program}$q {' '.join(signing)} $f"]
    run(compiler, "/Q", f"/O{DIST}", f"/F{installer.stem}", *flags, PACKAGING / "windows" / "installer.iss")
    if signing:
        _check_signed([installer])
    return [installer]


def sign_folder(folder: Path) -> None:
    """Sign every program and library, since Smart App Control judges each one. A maker's valid signature is kept."""
    if not (signing := _signing_arguments()):
        return
    files = _unsigned(filter(_is_code, sorted(folder.rglob("*"))))
    for start in range(0, len(files), _FILES_AT_ONCE):
        run(_signtool(), *signing, *files[start : start + _FILES_AT_ONCE])
    _check_signed(files)


def _is_code(path: Path) -> bool:
    """Windows loads a library whatever its name ends in, so this goes by the file's header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if (header := file.read(64))[:2] != b"MZ":
            return False
        file.seek(int.from_bytes(header[60:], "little"))
        return file.read(4) == b"PE\0\0"


def _check_signed(files: Iterable[Path]) -> None:
    if left := _unsigned(files):
        what = f"After signing, these have no signature that Windows trusts: {', '.join(file.name for file in left)}."
        raise Problem(what, "Run `signtool verify /pa /v` on one of them to see why, and build again.")


def _unsigned(files: Iterable[Path]) -> list[Path]:
    verify = [str(_signtool()), "verify", "/pa", "/q"]
    return [file for file in files if subprocess.run([*verify, str(file)], capture_output=True).returncode]


def _signing_arguments() -> list[str]:
    thumbprint = os.environ.get("WINDOWS_CERTIFICATE_SHA1")
    return ["sign", "/sha1", thumbprint, "/fd", "SHA256", "/tr", _TIMESTAMPS, "/td", "SHA256"] if thumbprint else []


def _signtool() -> Path:
    return _tool("signtool.exe", "Windows Kits/10/bin/*/x64/signtool.exe", "Install the Windows SDK")


def _tool(name: str, pattern: str, remedy: str) -> Path:
    folders = filter(None, map(os.environ.get, ("ProgramFiles(x86)", "ProgramFiles")))
    installed = [path for folder in folders for path in Path(folder).glob(pattern)]
    if found := shutil.which(name) or max(installed, default=None):
        return Path(found)
    raise Problem(f"{FOLDER} is built, but the next step needs {name}.", f"{remedy}, and build again.")
