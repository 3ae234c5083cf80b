import pytest
from PySide6.QtGui import QTextDocument

from elbowroom.widgets.chat.blocks import Highlighter
from elbowroom.widgets.common.theme import color


def coloured(language, code, name):
    """The pieces of each line that have that colour."""
    document = QTextDocument(code)
    highlighter = Highlighter(document)
    highlighter.use(language)
    highlighter.rehighlight()
    lines = []
    for block in map(document.findBlockByNumber, range(document.blockCount())):
        units = block.text().encode("utf-16-le")
        spans = (each for each in block.layout().formats() if each.format.foreground().color() == color(name))
        lines.append(
            "".join(units[2 * each.start : 2 * (each.start + each.length)].decode("utf-16-le") for each in spans)
        )
    return lines


@pytest.mark.parametrize(
    ("language", "code", "name", "expected"),
    [
        ("python", 'x = """a\nif b\nc""" or 1\nif d', "good", ['"""a', "if b", 'c"""', ""]),
        ("Python", "'😀' if a else 2  # if", "accent_text", ["ifelse"]),
        ("js", "/**\n * if\n */ let a // b\nlet c", "muted", ["/**", " * if", " */// b", ""]),
        ("c", "#include <a.h>\nint a; // b\nint c;", "accent_text", ["#include", "int", "int"]),
        ("sql", "select 1 -- one", "muted", ["-- one"]),
        ("no-such-language", "if a # b", "muted", [""]),
    ],
)
def test_code_is_coloured_as_its_language_has_it(qapp, language, code, name, expected):
    assert coloured(language, code, name) == expected
