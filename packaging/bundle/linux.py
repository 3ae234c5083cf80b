"""The tarball and the .deb."""

import os
import platform
import shutil
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

from bundle import elf, engine_files, icons
from bundle.contents import OPTIONAL_PLUGIN, host_package
from bundle.notices import FILE_NAME
from bundle.places import DIST, FOLDER, ICONS, PACKAGING, WORK, run
from elbowroom.app import VERSION
from elbowroom.app.common.errors import Problem

LARGEST_DOWNLOAD = 130_000_000
_FILES = PACKAGING / "linux"
_XZ_LEVEL = 3
_GCC_OF_GLIBCXX = {29: 11, 30: 12, 31: 13, 32: 13, 33: 14, 34: 15}  # GLIBCXX_3.4.N, from libstdc++'s ABI policy


def pack() -> list[Path]:
    _add_desktop_files()
    downloads = [_tarball()]
    if shutil.which("dpkg-deb"):
        downloads.append(_deb())
    else:
        print("There is no dpkg-deb here, so no .deb was made.")
    for download in downloads:
        check_size(download)
    return downloads


def check_size(download: Path) -> None:
    if (size := download.stat().st_size) > LARGEST_DOWNLOAD:
        what = f"{download.name} is {size / 1e6:.1f} MB, and the limit is {LARGEST_DOWNLOAD / 1e6:.0f} MB."
        raise Problem(what, "Look in dist/Elbowroom/_internal for what has grown.")


def depends(needs: Iterable[elf.Needs], shipped: Collection[str]) -> str:
    needs = list(needs)
    wanted = {name for each in needs for name in each.libraries if name not in shipped}
    if unknown := sorted(name for name in wanted if not host_package(name)):
        what = f"The bundle needs {', '.join(unknown)}, and neither holds it nor names its package."
        raise Problem(what, "Install it before building, or add it to HOST_LIBRARIES in packaging/bundle/contents.py.")
    versions = {version for each in needs for version in each.versions}
    oldest = {"libc6": ".".join(map(str, elf.newest("GLIBC", versions)))}
    if (release := sum(elf.newest("GLIBCXX", versions)[2:])) >= min(_GCC_OF_GLIBCXX):
        oldest["libstdc++6"] = str(_GCC_OF_GLIBCXX[min(release, max(_GCC_OF_GLIBCXX))])
    packages = sorted({"ca-certificates", *filter(None, map(host_package, wanted))})
    return ", ".join(f"{name} (>= {oldest[name]})" if oldest.get(name) else name for name in packages)


def _add_desktop_files() -> None:
    theme = "icons/hicolor"
    files = {
        "applications/elbowroom.desktop": _FILES / "elbowroom.desktop",
        "mime/packages/elbowroom.xml": _FILES / "elbowroom.xml",
        f"{theme}/scalable/apps/elbowroom.svg": icons.SOURCE,
        **{f"{theme}/{size}x{size}/apps/elbowroom.png": ICONS / f"{size}.png" for size in icons.SIZES if size <= 512},
    }
    for name, source in files.items():
        _copy(source, FOLDER / "share" / name)
    shutil.copy(_FILES / "add-to-menu", FOLDER)
    run("chmod", "-R", "u+rwX,go=rX", FOLDER)  # whatever the builder's umask


def _tarball() -> Path:
    target = DIST / f"Elbowroom-{VERSION}-linux-{platform.machine()}.tar.xz"
    packer = f"--use-compress-program=xz -T0 -{_XZ_LEVEL}"
    run("tar", "--create", packer, "--owner=0", "--group=0", "--sort=name", "--file", target, "-C", DIST, FOLDER.name)
    return target


def _deb() -> Path:
    tree = WORK / "deb"
    home = tree / "opt" / "elbowroom"
    shutil.copytree(FOLDER, home, symlinks=True, copy_function=os.link, ignore=shutil.ignore_patterns("add-to-menu"))
    (tree / "usr" / "bin").mkdir(parents=True)
    (home / "share").rename(tree / "usr" / "share")
    for program in ("elbowroom", "elbowroom-gui"):
        (tree / "usr" / "bin" / program).symlink_to(f"/opt/elbowroom/{program}")
    _copy(FOLDER / "_internal" / FILE_NAME, tree / "usr/share/doc/elbowroom/copyright")
    files = [path for path in tree.rglob("*") if path.is_file() and not path.is_symlink()]
    program_folders = (home, home / "_internal" / engine_files.FOLDER)
    binaries = [
        path
        for path in files
        if (".so" in path.name or path.parent in program_folders) and path.name != OPTIONAL_PLUGIN
    ]
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    control = (_FILES / "control").read_text(encoding="utf-8")
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN" / "control").write_text(
        control.format(
            version=VERSION,
            architecture=architecture,
            maintainer=os.environ.get("DEB_MAINTAINER") or "Elbowroom",
            kibibytes=sum(path.stat().st_size for path in files) // 1024,
            depends=depends(map(elf.needs_of, binaries), {path.name for path in home.rglob("*")}),
        ),
        encoding="utf-8",
    )
    run("chmod", "-R", "u+rwX,go=rX", tree)
    target = DIST / f"elbowroom_{VERSION}_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zxz", f"-z{_XZ_LEVEL}", "--build", tree, target)
    return target


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
