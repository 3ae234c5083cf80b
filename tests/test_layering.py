"""Imports go one way, along the flow of data."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from tests.support.commands import ROOT

# A package imports only from the levels above its own.
LEVELS = [
    ("common",),
    ("store",),
    ("hardware", "models"),
    ("planning",),
    ("engine",),
    ("diagnosis", "profiles"),
    ("history",),
    ("session",),
    ("serving", "measuring", "doctor"),
    ("chat", "batch"),
    ("comparing",),
    ("client",),
    ("cli", "widgets", "PySide6"),
]
# Each of these holds state that the whole app shares, so there must be only the Client's.
MADE_BY_THE_CLIENT = {"Engines", "Planner", "Supervisor", "Library", "ModelDirectory", "ServerControls", "Gateway"}


def imports():
    modules = {
        ".".join(("elbowroom", *p.relative_to(ROOT).with_suffix("").parts)): p
        for top in ("app", "widgets")
        for p in (ROOT / top).rglob("*.py")
    }
    found = {}
    for name, path in modules.items():
        found[name] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found[name] |= {
                    full if (full := f"{node.module}.{a.name}") in modules else node.module for a in node.names
                }
    return found


def package(module):
    parts = module.removeprefix("elbowroom.").split(".")
    name = parts[1] if parts[0] == "app" and parts[1:] else parts[0]
    return name if any(name in level for level in LEVELS) and (parts[0] == "app" or name in LEVELS[-1]) else None


def level(name):
    return next(number for number, names in enumerate(LEVELS) if name in names)


def test_every_package_has_its_level():
    assert {name for name in imports() if not package(name)} == {"elbowroom.app.__init__"}


def test_a_package_imports_only_from_the_levels_above_it():
    pairs = {(package(name), package(used)) for name, uses in imports().items() for used in uses}
    crossings = {(one, other) for one, other in pairs if one and other and one != other and level(other) >= level(one)}
    assert crossings == {("widgets", "PySide6")}


def test_there_are_no_import_cycles():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)


def test_the_faces_reach_shared_state_through_the_client():
    for path in (*(ROOT / "widgets").rglob("*.py"), *(ROOT / "app" / "cli").glob("*.py")):
        calls = (node.func for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Call))
        assert MADE_BY_THE_CLIENT.isdisjoint(each.id for each in calls if isinstance(each, ast.Name)), path


def test_no_two_classes_share_a_name():
    trees = (
        ast.parse(path.read_text(encoding="utf-8")) for top in ("app", "widgets") for path in (ROOT / top).rglob("*.py")
    )
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
