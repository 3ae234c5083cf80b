"""What may be shipped. Qt's modules and the system's libraries are listed one by one, so a new one stops the build."""

import re
from collections.abc import Iterable

from elbowroom.app.common.errors import Problem

# All offered under LGPL-3.0.
QT_MODULES = frozenset(
    {"Core", "DBus", "Gui", "Network", "OpenGL", "Svg", "SvgWidgets", "WaylandClient", "Widgets", "XcbQpa"}
)
# Permissive, but for libgomp, which has the GCC runtime exception.
_SYSTEM_LIBRARY = re.compile(r"lib(bz2|crypto|ffi|gomp|lzma|mpdec|sqlite3|ssl|uuid|vulkan|xcb-[\w-]+)\.so[\d.]*")
_GPL_FILE = re.compile(
    r"(^|/)(lib)?(readline|history|_?gdbm)[^/]*\.(so|dylib|dll|pyd)|virtualkeyboard|lottie|wayland-?compositor",
    re.IGNORECASE,
)
_QT_MODULE = re.compile(r"(?:^|/)(?:(?:lib)?Qt6(\w+)\.(?:so|dll)|Qt(\w+)\.(?:framework|abi3|pyd))")


def qt_module(path: str) -> str | None:
    match = _QT_MODULE.search(path)
    return (match[1] or match[2]) if match else None


def check_names(paths: Iterable[str]) -> None:
    if refused := [path for path in paths if _GPL_FILE.search(path) or qt_module(path) not in (None, *QT_MODULES)]:
        what = f"The bundle holds GPL code, or a part of Qt that is not known to be LGPL: {', '.join(refused[:5])}."
        raise Problem(what, "Leave it out in packaging/elbowroom.spec.")


def check_system_library(name: str) -> None:
    if not _SYSTEM_LIBRARY.fullmatch(name):
        next_step = "If it is not GPL, list it in packaging/bundle/licences.py. Otherwise leave out what needs it."
        raise Problem(f"The bundle holds {name}, whose licence has not been checked.", next_step)


def check_terms(package: str, terms: str) -> None:
    if is_gpl_only(terms):
        raise Problem(f"The bundle holds {package}, under {terms}.", "Leave it out in packaging/elbowroom.spec.")


def is_gpl_only(terms: str) -> bool:
    """Return whether an SPDX expression, or a licence's name, leaves no choice but the GPL."""
    bracketed = re.compile(r"\(([^()]*\b(?:AND|OR)\b[^()]*)\)")
    while bracketed.search(terms):
        terms = bracketed.sub(lambda inner: "GPL" if is_gpl_only(inner[1]) else "free", terms)
    return all(any(map(_is_gpl, choice.split(" AND "))) for choice in terms.split(" OR "))


def _is_gpl(name: str) -> bool:
    return bool(re.search(r"\bA?GPL|GNU (Affero )?General Public", name)) and "exception" not in name.lower()
