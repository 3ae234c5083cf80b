"""Where the build reads and writes, and how it runs a tool."""

import subprocess
from pathlib import Path

from elbowroom.app.common.errors import Problem

PACKAGING = Path(__file__).resolve().parents[1]
ROOT = PACKAGING.parent
WORK = ROOT / "build" / "bundle"
ICONS = WORK / "icons"
DIST = ROOT / "dist"
FOLDER = DIST / "Elbowroom"


def run(program: str | Path, *arguments: str | Path) -> None:
    """A failure names only the program: its arguments can hold a password."""
    try:
        status = subprocess.call([program, *arguments], stdin=subprocess.DEVNULL)
    except OSError as error:
        raise Problem(f"{program} could not be started: {error.strerror}.", "Install it, and build again.") from None
    if status:
        raise Problem(f"{Path(program).name} ended with status {status}.", "Mend the error above, and build again.")
