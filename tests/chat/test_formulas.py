import re
from html import unescape

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from elbowroom.app.chat.markdown import GrowingMarkdown, formulas_in
from elbowroom.app.chat.typesetting import INK, LONGEST_SOURCE, typeset
from tests.chat.test_text import contents

ALIGN = "\\begin{align*}\na &= b_1 * c_2 \\\\\n+ d &= |e|\n\\end{align*}"
# Each text is given with its formulas between « and ».
MATHS = [
    "Let «$x$» be «$a_1 * b_2$», «$5$», «$2x + 3$» or the «$n$»th, «$ABC$» and «$|x|$».",
    "So «$ x = 5 $» and «$ y $», «$\\alpha $», «$f(x) dx$», «$[0, 1)$», «$-1$» and «$<$».",
    "H«$_2$»O, 10«$^{-3}$» and 5«$\\times$»3",
    "设«$x$»为正数",
    "It costs $5, so «$x = \\$5$» and $10 is «$2x$».",
    "Then «\\(a_i\\)», «\\( x \\)», «\\(1\\)» and «\\(speed = distance / time\\)».",
    "We get «$$a^2$$» and «\\[ b = 2 \\]» in a line, and «$$x$$».",
    "Solve:\n«\\[\nx\n=\n- b\n+ c\n\\]»\nDone.",
    "«$$\na = 1\n\nb = 2\n$$»\n\n«$$\n42\n$$»",
    "Hence «$$a =\n- b$$» and «$$c =\n+ d$$».",
    "«\\[ 42 \\]»",
    f"So\n«{ALIGN}»\nholds.",
    f"«$$\n{ALIGN}\n$$»",
    "«\\[\n\\begin{pmatrix} 1 \\\\[2pt] 2 \\end{pmatrix}\n\\]»",
    "«$\\text{if $x$ is odd}$»",
    "## The «$L_2$» norm\n\n**«$a*b*c$»** and [«$x_1$»](https://example.org)",
    "1. First:\n«$$\nx\n- y\n$$»\n2. Second «$z$»",
    "|a|b|\n|-|-|\n| «$|x|$» | «$P(A | B)$» |\n| «\\(\\|v\\|\\)» | «$$a|b^2$$» |\n| $5 | «$y$» |",
]
NO_MATHS = [
    "$5 and $10",
    "$5-$10, $5/$10 or $5 - $10",
    "US$ 20 or US$ 30, US$20 or R$30",
    "It costs 5$ or 10$, and 5 $ or 10 $, or 5 $ - 10 $.",
    "It costs $5 here and 10$ there.",
    "$ 5 and $ 10",
    "$1,000.50 ($2,000) + $3 = $4",
    "$5 million, or $2k",
    "Set $HOME and $PATH, $HOME/$USER, $HOME/bin:$PATH, $A$B, ${a}${b}, $(pwd)/$(date) and $1$2.",
    "Use $my_var and $other_var, $a+$b, $x=$y or $_GET and $_POST.",
    "Add $HOME\\bin;$PATH or $env:TEMP\\logs;$env:PATH.",
    "$ ls\n$ cd",
    "Cheap is $, dear is $$ and dearest is $$$.",
    "Cheap: $$\nDear: $$",
    "The $$ variable differs from $$ there.",
    "这个$5而那个10$",
]
SCRAPS = [
    "$",
    "$$",
    "\\(",
    "\\)",
    "\\[",
    "\\]",
    "\\begin{align}",
    "\\end{align}",
    "\\",
    "x^2",
    "a=b",
    "5",
    "word ",
    "|",
]
SCRAPS += ["\n", "\n", "\n\n", " ", "  ", "- ", "1. ", "> ", "# ", "`", "```", "|a|b|\n|-|-|\n", "**", "=", "<img>"]


def html_of(text, is_growing=False):
    return "".join(part.content for part in GrowingMarkdown().parts(text, is_growing) if part.language is None)


def words_of(text, is_growing=False):
    return unescape(re.sub("<[^>]*>", "", html_of(text, is_growing).replace("<br>", "\n")))


def unmarked(marked):
    return re.sub("[«»]", "", marked)


@pytest.mark.parametrize("marked", MATHS)
def test_a_formula_is_found_with_its_exact_source(marked):
    assert formulas_in(html_of(unmarked(marked))) == re.findall("«(.*?)»", marked, re.DOTALL)


@pytest.mark.parametrize("text", NO_MATHS)
def test_prices_and_variables_stay_as_they_are(text):
    assert (formulas_in(html_of(text)), words_of(text)) == ([], text)
    assert not any(formulas_in(html_of(text[:end], is_growing=True)) for end in range(len(text)))


@pytest.mark.parametrize("start, rest", [("> ", "> "), ("- ", "  "), ("1. So:\n   ", "   "), ("> - ", ">   ")])
def test_a_formula_over_lines_stays_in_its_list_or_quote(start, rest):
    source = "\\[\na\n- b\n=\nc\n\\]"
    html = html_of(start + source.replace("\n", f"\n{rest}"))
    assert formulas_in(html) == [source]
    assert html.endswith(("</li></ul>", "</li></ol>", "</blockquote>"))


def test_code_escapes_and_cells_are_not_formulas():
    assert not formulas_in(html_of("`$x$` and `\\(y\\)`, $5 `a$`, \\$x\\$\n\n    $$z$$"))
    assert contents(GrowingMarkdown().parts("```sh\necho $a|b$\n$$\n```\n$$"))[0] == ("echo $a|b$\n$$", "sh")
    assert words_of(r"\[1\], a\[i+1\], \[citation needed\] \(optional\)") == "[1], a[i+1], [citation needed] (optional)"
    assert html_of("| Cost ($) | Tax ($) |\n|-|-|\n| $5 | 10$ |\n|$5|10$|\n| $ | $ |").count("</td>") == 6


def test_a_formula_that_was_cut_off_keeps_its_backslashes():
    assert words_of(text := r"So \[ \{a\} \\ \frac{x_1 * y}{z_2 * w") == text
    assert words_of(text := r"So $\left\{ a * b * c \\") == text


@pytest.mark.parametrize("source", ["$\\frac{a}{b}$", "$x_1$", "\\(a + b\\)", "$$\na^2\n- b\n\n$$", ALIGN])
@pytest.mark.parametrize("before", ["So\n", "- So\n  ", "> So\n> "])
def test_a_growing_formula_never_shows_its_source(before, source):
    text = before + source.replace("\n", "\n" + before.partition("\n")[2]) + " holds"
    for end in range(len(before) + 1, len(text) + 1):
        html = re.sub("<var>[^<]*</var>", "", html_of(text[:end], is_growing=True))
        assert not re.search(r"[$\\^_]", html), text[:end]


@pytest.mark.parametrize("marked", MATHS)
def test_a_formula_that_has_been_shown_stays(marked):
    text, growing, shown = unmarked(marked), GrowingMarkdown(), []
    for end in range(len(text) + 1):
        now = [each for part in growing.parts(text[:end], is_growing=True) for each in formulas_in(part.content)]
        assert now[: len(shown)] == shown, text[:end]
        shown = now


@seed(24)
@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(SCRAPS + list(map(unmarked, MATHS))), max_size=20).map("".join), st.integers(1, 9))
def test_streamed_formulas_end_as_they_would_if_read_whole(text, step):
    growing = GrowingMarkdown()
    for end in range(0, len(text), step):
        growing.parts(text[:end], is_growing=True)
    assert contents(growing.parts(text)) == contents(GrowingMarkdown().parts(text))
    assert "<img" not in html_of(text)


@pytest.mark.parametrize(
    "tex, same",
    [
        (r"50% + 3", r"50\% + 3"),
        (r"\begin{equation} E \label{eq:1} \end{equation}", "E"),
        (r"\color{black} x + \textcolor{white}{y}", "x + y"),
        (r"\begin{align} a &= b \\[4pt] &= c \nonumber \\ \end{align}", r"a &= b \\ &= c"),
        (r"a \not= b", r"a \neq b"),
        (r"\text{if $x$ is}", r"{\text{if }x\text{ is}}"),
    ],
)
def test_what_the_library_would_get_wrong_is_rewritten(tex, same):
    assert typeset(f"$${tex}$$") == typeset(f"$${same}$$") is not None


@pytest.mark.parametrize(
    "tex",
    [
        r"\binom{\frac{n}{2}}{k_{1}}",
        r"\overline{AB} \underline{x} \boxed{\sqrt{2}} \begin{pmatrix} a \\ b \end{pmatrix}^{-1}",
        r"\text{5\% \& a < b} \tag{1}",
        r"\text{面积} = \text{площадь}",
        r"\left[\begin{array}{cc|c} 1 & 2 & 3 \\ \hline 4 & 5 & 6 \end{array}\right]",
        r"\begin{eqnarray} a &=& b \\ c &=& d \end{eqnarray}",
        r"\text{</mtext><image href='a.png'/>} \href{a.png}{x} \style{color:red}{y}",
    ],
)
def test_a_formula_is_only_shapes_in_the_colour_of_the_text(tex):
    svg = typeset(f"$${tex}$$").svg
    assert set(re.findall(r"<(\w+)", svg)) <= {"svg", "path", "rect", "text"}
    assert set(re.findall(r'(?:fill|stroke)="(.*?)"', svg)) <= {INK, "none"}
    assert "href" not in svg


@pytest.mark.parametrize(
    "tex",
    [
        r"\frac{1}{",
        r"x^",
        r"a } b { c",
        r"\unknown{x}",
        r"\input{notes.txt}",
        r"\begin{tikzpicture} a \end{tikzpicture}",
        r"\text{مساحة}",
        r"\def\a{\a\a}\a",
        r"\newcommand{\a}{\a\a}\a",
        r"\left( \rule{1pt}{99999999em} \right)",
        r"a \hspace{99999em} b",
        "\\left(" * 40 + "x" + "\\right)" * 40,
        "{" * 100 + "x" + "}" * 100,
        "\\sqrt" * 300 + " x",
        "{" * 1500 + "x" + "}" * 1500,
        "x" * LONGEST_SOURCE,
    ],
    ids=lambda tex: tex[:30],
)
def test_a_formula_that_cannot_be_set_faithfully_or_within_the_limits_is_refused(tex):
    before = typeset("$f(x)$")
    assert typeset(f"$${tex}$$") is None
    assert typeset("$f(x)$") == before
