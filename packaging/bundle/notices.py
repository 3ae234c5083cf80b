"""The licence notices: every shipped file is traced to its owner, and one without a notice stops the build."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from bundle import licences
from bundle.places import PACKAGING, ROOT, WORK
from elbowroom.app.common.errors import Problem

FILE_NAME = "THIRD-PARTY-NOTICES.txt"
_TEXTS = PACKAGING / "licences"
_LICENCE_FILE = re.compile(r"LICEN[CS]E|COPYING|NOTICE", re.IGNORECASE)
_MICROSOFT = re.compile(r"(vcruntime|msvcp|vcomp|concrt|ucrtbase|api-ms-win-).*\.dll", re.IGNORECASE)
# For what a wheel holds without its notice.
_SUPPLEMENTS = {
    "pyside6-essentials": ("qt", "LGPL-3.0", "GPL-3.0", "icu"),
    "ziamath": ("stix", "OFL-1.1"),
    "latex2mathml": ("latex2mathml", "MIT"),
    "lxml": ("LGPL-2.1",),  # Its wheels have libiconv compiled in.
    "shiboken6": ("shiboken",),
    "sentencepiece": ("sentencepiece", "Apache-2.0", "BSD-3-Clause"),
    "cryptography": ("cryptography", "MIT"),
    "py-rattler": ("rattler", "BSD-3-Clause", "MIT", "Apache-2.0", "MPL-2.0"),
}


@dataclass(frozen=True)
class Notice:
    name: str
    terms: str
    text: str


def write(sources: Iterable[Path], target: Path) -> None:
    notices = [
        Notice("Elbowroom", "MIT", _read(ROOT / "LICENSE")),
        Notice("The table of graphics cards", "MIT", _texts("gpu-table", "MIT")),
        Notice("llama.cpp", "MIT", _texts("llama.cpp")),
        _python(),
        *sorted(trace(sources), key=lambda notice: notice.name.lower()),
    ]
    index = "".join(f"  {notice.name}: {notice.terms}\n" for notice in notices)
    sections = (f"\n{'=' * 78}\n{notice.name}\n{'=' * 78}\n\n{notice.text.strip()}\n" for notice in notices)
    target.write_text(f"Elbowroom is shipped with these works.\n\n{index}{''.join(sections)}", encoding="utf-8")


def trace(sources: Iterable[Path]) -> set[Notice]:
    owners = {
        Path(os.path.normpath(str(package.locate_file(file)))): package
        for package in metadata.distributions()
        for file in package.files or ()
    }
    ours = [WORK, PACKAGING, *(ROOT / folder for folder in ("app", "widgets", "resources"))]
    packages, found = set(), set()
    for source in sources:
        if any(map(source.is_relative_to, ours)):
            continue
        if owner := owners.get(source) or owners.get(source.resolve()):
            packages.add(owner)
        elif not _is_python(source):
            found.add(_system_library(source))
    return found | set(map(_package, packages))


def _package(package: metadata.Distribution) -> Notice:
    name, terms = re.sub(r"[-_.]+", "-", package.name).lower(), _terms(package)
    licences.check_terms(name, terms)
    files = [file for file in package.files or () if _LICENCE_FILE.search(file.name) and ".py" not in file.suffix]
    parts = [_read(Path(str(file.locate()))) for file in files]
    if name == "nvidia-ml-py":  # its licence is the comment that opens the module
        parts.append(_read(Path(str(package.locate_file("pynvml.py")))).partition("\n\n")[0])
    parts.append(_texts(*_SUPPLEMENTS.get(name, ())))
    if name in ("py-rattler", "cryptography"):
        parts.insert(0, _components(package))
    if not any(parts):
        raise Problem(f"{name} comes with no licence text.", "Add it to packaging/licences and bundle/notices.py.")
    return Notice(f"{package.name} {package.version}", terms, "\n\n".join(filter(None, parts)))


def _terms(package: metadata.Distribution) -> str:
    fields = package.metadata
    classified = [row.split(" :: ")[-1] for row in fields.get_all("Classifier", []) if row.startswith("License ::")]
    stated = [*fields.get_all("License-Expression", []), *fields.get_all("License", [])]
    return next((terms for terms in stated if terms and "\n" not in terms), " OR ".join(classified) or "see its text")


def _components(package: metadata.Distribution) -> str:
    """List the Rust crates that are compiled in, from the wheel's bill of materials."""
    lines = []
    for file in package.files or ():
        if file.name.endswith("cyclonedx.json"):
            for part in json.loads(file.read_text("utf-8"))["components"]:
                terms = " AND ".join(f"({each['expression']})" for each in part.get("licenses", ()))
                licences.check_terms(part["name"], terms)
                lines.append(f"  {part['name']} {part['version']} {terms} {part.get('author', '')}".rstrip())
    return "\n".join(["Compiled in:", *lines]) if lines else ""


def _python() -> Notice:
    home = Path(sys.base_prefix)
    for file in (Path(sysconfig.get_path("stdlib"), "LICENSE.txt"), home / "LICENSE.txt", home / "LICENSE_PYTHON.txt"):
        if file.is_file():
            return Notice(f"Python {sys.version.split()[0]}", "PSF-2.0", f"{_read(file)}\n{_texts('python')}")
    raise Problem("This Python comes without its LICENSE.txt.", "Build with Python from python.org.")


def _is_python(source: Path) -> bool:
    if "site-packages" in source.parts or _MICROSOFT.fullmatch(source.name):
        return False
    # On Linux the prefix can be /usr, which holds everything else too.
    home = sysconfig.get_path("stdlib") if sys.platform == "linux" else sys.base_prefix
    return source.resolve().is_relative_to(Path(home).resolve()) or source.name.startswith("libpython")


def _system_library(source: Path) -> Notice:
    if _MICROSOFT.fullmatch(source.name):
        return Notice("Microsoft Visual C++ runtime", "redistributable", _texts("microsoft"))
    if source.name == "vulkan-1.dll":
        return Notice("Vulkan loader", "Apache-2.0", _texts("vulkan", "Apache-2.0"))
    licences.check_system_library(source.name)
    if not (text := "\n".join(map(_read, _system_licence_files(source.resolve())))):
        raise Problem(f"The licence of {source} is not installed.", "Reinstall its package, with its documentation.")
    cited = {Path(path.rstrip(".")) for path in re.findall(r"/usr/share/common-licenses/[\w.-]+", text)}
    return Notice(source.name, "see its text", "\n".join([text, *map(_read, sorted(filter(Path.is_file, cited)))]))


def _system_licence_files(library: Path) -> list[Path]:
    owner = _ask("dpkg-query", "--search", f"*/{library.parent.name}/{library.name}").partition(":")[0]
    files = [f"/usr/share/doc/{owner}/copyright"] if owner else _ask("rpm", "-qLf", str(library)).splitlines()
    if not files and (owner := _ask("pacman", "-Qqo", str(library)).strip()):
        files = list(map(str, Path("/usr/share/licenses", owner).glob("*")))
    return list(filter(Path.is_file, map(Path, files)))


def _ask(*command: str) -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return ""


def _texts(*names: str) -> str:
    return "\n".join(_read(_TEXTS / f"{name}.txt") for name in names)


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
