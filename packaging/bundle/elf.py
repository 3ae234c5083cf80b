"""What a Linux binary asks of the system."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Needs:
    libraries: frozenset[str]
    versions: frozenset[str]  # of symbols, such as GLIBC_2.34


def needs_of(binary: Path) -> Needs:
    """Return what a binary needs in order to load, or nothing if the file is no binary."""
    listing = subprocess.run(
        ["objdump", "-p", binary], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    return parse_needs(listing.stdout)


def parse_needs(listing: str) -> Needs:
    references = listing.partition("Version References:")[2]
    return Needs(
        frozenset(re.findall(r"^\s*NEEDED\s+(\S+)", listing, re.MULTILINE)),
        frozenset(re.findall(r"\b[A-Z]+_\d[\d.]*$", references, re.MULTILINE)),
    )


def newest(family: str, versions: Iterable[str]) -> tuple[int, ...]:
    numbers = (version.partition("_")[2] for version in versions if version.startswith(f"{family}_"))
    return max((tuple(map(int, number.split("."))) for number in numbers), default=())
