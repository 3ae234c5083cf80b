"""Reads the data files in resources/."""

import csv
import json
from functools import cache
from pathlib import Path
from typing import Any

from elbowroom import resources


def resource_path(name: str) -> Path:
    return Path(resources.__file__).parent / name


@cache
def json_table(name: str) -> Any:
    return json.loads(resource_path(name).read_text(encoding="utf-8"))


def csv_table(name: str) -> list[dict[str, str]]:
    """Return a table's rows, skipping the lines that start with # and say where it came from."""
    lines = resource_path(name).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))
