"""Sets a formula as SVG, with ziamath. Importing this module loads the library and its font.

Left to themselves, latex2mathml and ziamath drop what they do not know, or draw it wrongly. So the TeX is first
rewritten into what they do know, and anything else is refused: a formula's source is better than a wrong picture.
"""

import re
import threading
import time
import unicodedata
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from xml.etree import ElementTree

from ziafont.fonttypes import BBox
from ziamath.config import config
from ziamath.drawable import HLine, VLine
from ziamath.nodes.mnode import Mnode
from ziamath.nodes.mrow import Mrow
from ziamath.nodes.mtable import Mtable
from ziamath.operators import get_params
from ziamath.tex import tex2mml
from ziamath.zmath import Math, loadedfonts

from elbowroom.app.chat.formulas import is_display, without_delimiters

LONGEST_SOURCE = 4000  # characters
INK = "currentColor"  # The SVG has this wherever the text's colour belongs.
_EM = 20  # The SVG's units are this many to the em.
_MOST_SECONDS = 2  # of the processor. ziamath's work doubles with every level of brackets.
_DEEPEST = 48  # levels of MathML. ziamath can overflow the small stack of Windows before Python stops it.
_MOST_SHAPES = 1000  # They are drawn on the UI thread, at about 25 to the millisecond.
_LARGEST_LENGTH, _LARGEST_SIDE, _LARGEST_AREA = 100, 200, 2500  # in any unit of TeX, in ems, and in square ems

_GROUP = r"\{((?>(?:[^{}\\]|\\.|\{(?>(?:[^{}\\]|\\.|\{(?>(?:[^{}\\]|\\.|\{[^{}]*\})*)\})*)\})*))\}"
# Macros can expand without bound.
_MACRO = re.compile(
    r"\\(?:[egx]?def|let|(?:re)?new(?:command|environment)|providecommand|DeclareMathOperator)(?![a-z])"
)
_TEXT = re.compile(rf"\\(text(?:bf|it|rm|sf|tt|normal)?|mbox)\s*{_GROUP}", re.DOTALL)
_ZEROS = {"bf": 0x1D7CE, "bb": 0x1D7D8}  # These are the code points of a bold and a double-struck 0.
_REWRITES: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(pattern, re.DOTALL), replacement)
    for pattern, replacement in (
        (r"(?<!\\)%", r"\\%"),  # A model means a percentage, and not a comment.
        (r"\\(?:label|(?:text)?color)\s*\{[^{}]*\}|\\(?:nonumber|notag)\b", " "),
        (r"\\(?:begin|end)\{(?:equation\*?|displaymath)\}", " "),
        (r"\\begin\{(?:alignat\*?|alignedat)\}\{\d+\}", r"\\begin{align*}"),
        (r"\\(begin|end)\{(?:align(?:ed)?(?:at)?|flalign|split)\*?\}", r"\\\1{align*}"),
        (r"\\begin\{eqnarray\*?\}", r"\\begin{array}{rcl}"),
        (r"\\begin\{(?:gather(?:ed)?|multline)\*?\}", r"\\begin{array}{c}"),
        (r"\\end\{(?:eqnarray|gather(?:ed)?|multline)\*?\}", r"\\end{array}"),
        (r"\\begin\{[pbBvV]matrix\*?\}", r"{\g<0>"),  # Without braces, a power would belong to the bracket alone.
        (r"\\end\{[pbBvV]matrix\*?\}", r"\g<0>}"),
        (r"\{dcases\}", "{cases}"),
        (r"\\\\\s*\[\s*-?[\d.]+\s*[a-z]{2}\s*\]", r"\\\\"),
        (r"\\\\\s*(?=\\end|\\\\|\Z)", " "),
        (rf"\\tag\*?\s*{_GROUP}", r"\\qquad\\text{(\1)}"),
        (rf"\\[dt]?binom\s*{_GROUP}\s*{_GROUP}", r"{\\left( {\1} \\atop {\2} \\right)}"),
        (r"\\binom\{", r"\\binom {"),  # This hides what is left from ziamath's own rewriting, which miscounts braces.
        (r"\\operatorname\*?\s*\{\s*arg\s*(?:\\,)?\s*(max|min)\s*\}", r"\\arg\\\1"),
        (r"\\operatorname\*", r"\\operatorname"),
        (rf"\\boxed\s*{_GROUP}", r"\\boxed{\\,{\1}\\,}"),
        (r"\\(?:det|gcd|Pr|max|min|sup|inf|dim|ker|deg)(?= +\w)", r"\g<0>\\,"),
        (r"\\math(bf|bb)\{([0-9])\}", lambda found: f"{{{chr(_ZEROS[found[1]] + int(found[2]))}}}"),
        (":=", "≔"),
        (r"\\not\s*=", r"\\neq "),
        (r"\\bmod(?![a-zA-Z])", r"\\;\\text{mod}\\;"),
        (r"\\(implies|impliedby|iff)(?![a-zA-Z])", r"\\;\\\1\\;"),
    )
]
_KNOWN_ENVIRONMENT = re.compile(r"align\*|array|cases|(?:[pbBvV]|small)?matrix\*?")
_UNSAFE_ATTRIBUTES = ("style", "href", "class", "mathcolor", "mathbackground")
_SPACED = set("×÷·∧∨∼~≔")  # noqa: RUF001
_SIGNS, _BEFORE_SIGN = set("+\u2212±"), set("=<>≤≥≈≠→,([×·")  # noqa: RUF001

config.svg2 = False  # Qt does not draw <symbol>.
config.precision = 2
config.math.color = INK
_lock = threading.Lock()  # The font holds state while it is used.


@dataclass(frozen=True)
class Drawing:
    """Holds a set formula. Its lengths are in ems."""

    packed: bytes
    width: float
    ascent: float
    descent: float

    @property
    def svg(self) -> str:
        return zlib.decompress(self.packed).decode()


def typeset(source: str) -> Drawing | None:
    """Set a formula, given with its delimiters. Return None if it cannot be set faithfully and within the limits."""
    if len(source) > LONGEST_SOURCE or _MACRO.search(source):
        return None
    with _lock:
        try:
            tree = ElementTree.fromstring(tex2mml(_rewritten(without_delimiters(source)), not is_display(source)))
            _prepare(tree)
            _Row.deadline = time.thread_time() + _MOST_SECONDS
            svg = Math(tree, size=_EM).svgxml()
        except Exception:  # The libraries fail in many ways on bad TeX, and each means the same.
            return None
        finally:
            # A failure inside \text leaves the font set for text.
            loadedfonts["default"].language("math", "")  # type: ignore[no-untyped-call]
    _, top, width, height = (float(each) / _EM for each in svg.attrib["viewBox"].split())
    is_in_bounds = 0 < width < _LARGEST_SIDE and 0 < height < _LARGEST_SIDE and width * height < _LARGEST_AREA
    if not (is_in_bounds and 0 < len(svg) <= _MOST_SHAPES):
        return None
    svg.set("fill", INK)
    shapes = ElementTree.tostring(svg).replace(b'"black"', f'"{INK}"'.encode())  # Overlines ignore the colour.
    return Drawing(zlib.compress(shapes, 1), width, -top, height + top)


def _rewritten(tex: str) -> str:
    for pattern, replacement in _REWRITES:
        tex = pattern.sub(replacement, tex)
    bare = re.sub(r"\\.", "", tex, flags=re.DOTALL)
    environments = re.findall(r"\\begin\s*\{([^{}]*)\}", tex)
    depths = list(accumulate((1 if brace == "{" else -1 for brace in re.findall("[{}]", bare)), initial=0))
    if min(depths) or depths[-1] or not all(map(_KNOWN_ENVIRONMENT.fullmatch, environments)):
        raise ValueError("The TeX is unbalanced, or has an unknown environment.")
    if "&" in bare and not environments and "\\\\" in tex:
        tex = rf"\begin{{align*}}{tex}\end{{align*}}"
    return _TEXT.sub(_plain_text, tex)


def _plain_text(found: re.Match[str]) -> str:
    """Rewrite a text command as runs of plain characters, with the maths and styles inside it lifted out."""
    runs = []
    for number, piece in enumerate(re.split(r"((?<!\\)\$[^$]*\$|\\text[a-z]*\{[^{}]*\})", found[2])):
        if number % 2:
            runs.append(_TEXT.sub(_plain_text, piece.strip("$")))
        elif piece:
            piece = re.sub(r"\\[ ,;]|~|\n", " ", piece)
            piece = re.sub(r"\\([%$&#_{}])|([<>&|])", lambda sign: f"&#{ord(sign[1] or sign[2])};", piece)
            runs.append(f"\\{found[1]}{{{piece}}}")
    return f"{{{''.join(runs)}}}"


def _prepare(tree: ElementTree.Element) -> None:
    """Refuse MathML that would be drawn wrongly or at any size, and mend the rest."""
    font, level = loadedfonts["default"], [tree]
    for _ in range(_DEEPEST):
        level = [child for element in level for child in element]
    if level:
        raise ValueError("The formula is nested too deeply.")
    for element in reversed(list(tree.iter())):
        element.tag = element.tag.rpartition("}")[2]
        for name, value in list(element.items()):
            if name in _UNSAFE_ATTRIBUTES:
                del element.attrib[name]
            elif re.search(r"\d[eE_][-+\d]|inf(?!ix)|nan", value) or any(
                float(number) > _LARGEST_LENGTH for number in re.findall(r"\d+(?:\.\d+)?(?![\d.]*%)", value)
            ):
                raise ValueError("A length is too large.")
        text = element.text or ""
        missing = [each for each in text if not each.isspace() and not font.glyphindex(each)]
        if re.search(r"\\[a-zA-Z]", text) or any(unicodedata.east_asian_width(each) not in "WF" for each in missing):
            raise ValueError("A command or a letter is unknown.")
        if missing:
            element.tag = "ideographs"
        if element.tag == "mstyle" and not element.attrib:
            element.tag = "mrow"
        if element.tag == "mtable":
            element.attrib.setdefault("columnspacing", "0.9em")
            element.attrib["rowspacing"] = "0.5em"
        if element.tag == "mrow":
            _space(list(element))


def _space(row: list[ElementTree.Element]) -> None:
    """Space the operators of a row as TeX does, where ziamath differs."""
    for before, element, after in zip(row, row[1:], row[2:], strict=False):
        if element.text in _SIGNS and before.text in _BEFORE_SIGN:
            element.set("form", "prefix")  # In x = -1, the minus is no subtraction.
        elif element.text == "," and before.tag == "mn" and re.fullmatch(r"\d{3}(\.\d+)?", after.text or ""):
            element.set("rspace", "0em")
        elif element.text in _SPACED and element.tag in ("mi", "mo"):
            element.tag = "mo"
            element.attrib |= {"lspace": "0.22em", "rspace": "0.22em", "stretchy": "false"}


# Naming a tag makes ziamath use the class for it.
class _Row(Mrow, tag="mrow"):
    """Gives up at the deadline, and spares a row the second layout that only a stretching bracket needs."""

    deadline = 0.0

    def _get_height_nostretch(self, line: list[ElementTree.Element], **options: Any) -> tuple[float, float]:
        if time.thread_time() > _Row.deadline:
            raise TimeoutError("The formula takes too much work.")
        return super()._get_height_nostretch(line, **options) if any(map(_stretches, line)) else (0, 0)


def _stretches(element: ElementTree.Element) -> bool:
    if len(element):
        return element.tag not in ("mrow", "mtable") and any(map(_stretches, element))
    usual = (get_params((element.text or "").strip(), form).get("stretchy") for form in ("prefix", "infix", "postfix"))
    return element.get("stretchy", "true" if "true" in usual else "false") != "false"


class _RuledTable(Mtable, tag="mtable"):
    """Draws an array's lines, such as the bar of an augmented matrix, which ziamath leaves out."""

    def _setup(self, **options: Any) -> None:
        super()._setup(**options)
        cells, box, thickness = iter(zip(self.nodes, self.nodexy, strict=True)), self.bbox, _EM / 20
        rows = [[next(cells) for _ in row] for row in self.element]
        for number, line in enumerate(self.element.get("columnlines", "").split(), 1):
            if line != "none" and (lefts := [row[number][1][0] for row in rows if len(row) > number]):
                self.nodes.append(VLine(box.ymax - box.ymin, thickness, style=self.style, **options))
                self.nodexy.append((min(lefts) - 0.45 * _EM, -box.ymax))
        for line, row in zip(self.element.get("rowlines", "").split(), rows[1:], strict=False):
            if line != "none":
                self.nodes.append(HLine(box.xmax, thickness, style=self.style, **options))
                self.nodexy.append((0, min(y - cell.bbox.ymax for cell, (_, y) in row) - 0.25 * _EM))


class _Ideographs(Mnode, tag="ideographs"):
    """Leaves Chinese, Japanese and Korean to the system's fonts, since the maths font has none of them."""

    def __init__(self, element: ElementTree.Element, parent: Mnode, **options: Any) -> None:
        super().__init__(element, parent, **options)
        self._letter_size = 0.9 * self.glyphsize
        self._lefts = [0.0]
        for letter in element.text or "":
            is_wide = unicodedata.east_asian_width(letter) in "WF"
            self._lefts.append(self._lefts[-1] + self._letter_size * (1 if is_wide else 0.65))
        self.bbox = BBox(0, self._lefts[-1], -0.2 * self._letter_size, 0.9 * self._letter_size)

    def draw(self, x: float, y: float, svg: ElementTree.Element) -> tuple[float, float]:
        for letter, left in zip(self.element.text or "", self._lefts, strict=False):
            place = {"x": f"{x + left:.2f}", "y": f"{y:.2f}", "font-size": f"{self._letter_size:.2f}"}
            ElementTree.SubElement(svg, "text", place, fill=INK).text = letter
        return x + self._lefts[-1], y
