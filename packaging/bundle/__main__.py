"""Freezes the app, checks what is in it and that it answers, and packs it for this system."""

import argparse
import shutil
import sys
from pathlib import Path

from bundle import engine_files, icons, licences, linux, macos, tiny_model, windows
from bundle.places import DIST, FOLDER, PACKAGING, WORK, run
from elbowroom.app.common.errors import Problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--folder-only", action="store_true")
    options = parser.parse_args()
    if any(map(options.engine.resolve().is_relative_to, (WORK, DIST))):
        raise Problem(f"{options.engine} is in a folder that the build empties.", "Copy it elsewhere, and build again.")
    for stale in (WORK, DIST):
        shutil.rmtree(stale, ignore_errors=True)
    engine = engine_files.gather(options.engine, WORK / "wheel")
    icons.draw_all()
    places = ("--distpath", DIST, "--workpath", WORK / "pyinstaller")
    recipe = (PACKAGING / "elbowroom.spec", "--", engine)
    run(sys.executable, "-m", "PyInstaller", "--noconfirm", "--log-level=WARN", *places, *recipe)
    licences.check_names(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*"))
    if sys.platform == "win32":
        windows.sign_folder(FOLDER)
    programs = DIST / "Elbowroom.app" / "Contents" / "MacOS" if sys.platform == "darwin" else FOLDER
    program = programs / ("elbowroom.exe" if sys.platform == "win32" else "elbowroom")
    model = options.model or tiny_model.write(WORK / "tiny-F32.gguf")
    run(sys.executable, PACKAGING / "smoke.py", program, "--model", model)
    print(FOLDER)
    if not options.folder_only:
        pack = {"win32": windows.pack, "darwin": macos.pack}.get(sys.platform, linux.pack)
        for download in pack():
            print(f"{download}  {download.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    try:
        main()
    except Problem as problem:
        sys.exit(f"{problem.what}\n{problem.next_step}")
