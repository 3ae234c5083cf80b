import zipfile
from datetime import date, datetime, time, timedelta

import docx
import openpyxl
import pptx
import pytest
import xlsxwriter
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Cm

from elbowroom.app.chat.documents import read_document
from elbowroom.app.chat.forecast import attachment_label
from elbowroom.app.chat.readers import formats, web
from elbowroom.app.chat.readers.excel import number_text
from elbowroom.app.chat.readers.process import MOST_CELLS
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job

NAMES = f'{nsdecls("w", "m")} xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


def run(text, settings=""):
    return f'<w:r><w:rPr>{settings}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def add(document, content):
    document.element.body.sectPr.addprevious(parse_xml(f"<w:p {NAMES}>{content}</w:p>"))


def test_a_word_document_is_read_as_it_shows_with_its_changes_accepted(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.add_heading("Terms", 2)
    document.add_paragraph("First", "List Number")
    document.add_paragraph("Aside", "List Bullet")
    document.add_paragraph("Second", "List Number")
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Wide"
    table.cell(0, 2).text, table.cell(1, 1).text = "a|b", "Two\nlines"
    changed = f"<w:del><w:r><w:delText>30</w:delText></w:r></w:del><w:ins>{run('60')}</w:ins>"
    moved = f"<w:moveFrom>{run('moved away')}</w:moveFrom>{run('secret', '<w:vanish/>')}"
    add(document, f'{run("Pay in ")}{changed}{moved}{run(" days")}<w:r><w:footnoteReference w:id="7"/></w:r>')
    box = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
    both = f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
    add(document, f"<w:r><mc:AlternateContent>{both}</mc:AlternateContent></w:r>")
    add(document, f"<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>{run('10')}")
    add(document, run("2", '<w:vertAlign w:val="superscript"/>'))
    add(document, "<m:oMath><m:f><m:num><m:t>a</m:t></m:num><m:den><m:t>b</m:t></m:den></m:f></m:oMath>")
    notes = f'<w:footnotes {NAMES}><w:footnote w:id="7"><w:p>{run("Net.")}</w:p></w:footnote></w:footnotes>'
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", notes.encode(), document.part.package)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(path := tmp_path / "renamed.doc")
    assert read_document(path, Job()).text.split("\n\n") == [
        *("Confidential", "## Terms", "1. First", "- Aside", "2. Second"),
        "| Wide |  | a\\|b |\n|  | Two lines |  |",
        *("Pay in 60 days[^1]", "Boxed", "10^2", "(a)/(b)", "[^1]: Net."),
    ]


def test_symbols_in_a_word_document_are_read_as_they_are_drawn(tmp_path):
    def symbol(font, code):
        return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'

    document, in_symbol = docx.Document(), '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'
    add(document, symbol("Symbol", "F0A3") + run("5 ") + symbol("Symbol", "F06D") + run("m"))
    add(document, run("2 k") + run("W", in_symbol) + run("\uf0b1\uf031", in_symbol) + symbol("Wingdings", "F0FE"))
    emoji = '<e:symEx xmlns:e="http://schemas.microsoft.com/office/word/2015/wordml/symex" e:char="2705"/>'
    both = f"<mc:Choice>{emoji}</mc:Choice><mc:Fallback><w:t>✅</w:t></mc:Fallback>"
    add(document, f"<w:r><mc:AlternateContent>{both}</mc:AlternateContent></w:r>")
    term = "<m:e><m:t>x</m:t></m:e>"
    sums = (f"<m:nary><m:naryPr>{sign}</m:naryPr>{term}</m:nary>" for sign in ('<m:chr m:val="∑"/>', ""))
    add(document, f"<m:oMath>{''.join(sums)}<m:rad><m:deg><m:t>3</m:t></m:deg>{term}</m:rad></m:oMath>")
    document.save(path := tmp_path / "a.docx")
    assert read_document(path, Job()).text.split("\n\n") == ["≤5 μm", "2 kΩ±1☑", "✅", "∑x∫x√([root 3] x)"]


def test_a_workbook_is_read_with_its_dates_percentages_and_saved_values(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet("Sales")
        shown = {
            "d/m/yy": date(2024, 2, 1),
            "d/m/yy h:mm": datetime(2024, 2, 1, 9, 30),
            "h:mm": time(9, 30),
            "[h]:mm": timedelta(hours=30),
            "0.0%": 0.256,
            "General": True,
        }
        for place, (form, value) in enumerate(shown.items()):
            sheet.write(2, place + 1, value, book.add_format({"num_format": form}))
        sheet.write_formula("B9", "=1+2", None, 3)
        sheet.write_formula("C9", "=1/0", None, "#DIV/0!")
        book.add_worksheet("Empty")
        (hidden := book.add_worksheet("Hidden")).write("A1", "secret")
        hidden.hide()
    read = read_document(path, Job())
    assert read.text.splitlines() == [
        *("## Sheet: Sales", ""),
        "| 2024-02-01 | 2024-02-01 09:30 | 09:30 | 30:00:00 | 25.6% | TRUE |",
        "| 3 | #DIV/0! |  |  |  |  |",
    ]
    assert attachment_label(read) == "a.xlsx · 2 sheets, 1 without text"


def test_a_formula_without_a_saved_value_is_given_as_it_was_written(tmp_path):
    (book := openpyxl.Workbook()).active.append([0.1 + 0.2, "=A1*2"])
    book.save(path := tmp_path / "a.xlsx")
    assert read_document(path, Job()).text.endswith("| 0.3 | =A1*2 |")


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (0.125, "0%", "13%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$(1,234.50)"),
        (-5, "0;[Red]0", "-5"),
        (9.9, "#,##0.00\\ [$€-407]", "9.90 €"),
        (501, "00000", "00501"),
        (5, '0"%"', "5%"),
        (1200, "0.##", "1200"),
        (1500000, '0.0,,"M"', "1500000"),
        (12345.678, "0.00E+00", "12345.678"),
        (0.5, "# ?/?", "0.5"),
        (4111111111111111, "General", "4111111111111111"),
    ],
)
def test_a_number_is_written_as_its_cell_shows_it(value, form, text):
    assert number_text(value, form) == text


def test_slides_are_read_from_the_top_with_their_groups_tables_charts_and_notes(tmp_path):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Plan"
    table = slide.shapes.add_table(1, 2, 0, Cm(9), Cm(9), Cm(1)).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Q1", "Q2"
    group = slide.shapes.add_group_shape().shapes
    group.add_textbox(Cm(9), Cm(5), Cm(2), Cm(1)).text = "Right"
    group.add_group_shape().shapes.add_textbox(0, Cm(5), Cm(2), Cm(1)).text = "Left"
    (data := CategoryChartData()).categories = ["North"]
    data.add_series("Units", [7])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, Cm(12), Cm(5), Cm(5), data)
    slide.notes_slide.notes_text_frame.text = "Smile"
    deck.slides.add_slide(deck.slide_layouts[6])
    deck.save(path := tmp_path / "a.pptx")
    read = read_document(path, Job())
    assert read.text.split("\n\n") == [
        *("## Slide 1: Plan", "Left", "Right", "| Q1 | Q2 |", "Chart:\n| Units | North: 7 |", "Notes: Smile")
    ]
    assert attachment_label(read) == "a.pptx · 2 slides, 1 without text"


def test_a_web_page_is_read_without_what_a_browser_would_not_show(tmp_path):
    (path := tmp_path / "a.html").write_text(
        "<title>Menu</title><style>p{}</style><script>alert(1)</script><h1>Soup &amp; more</h1><!-- note -->"
        '<p hidden>no<p style="DISPLAY: none">no<p><a href="x">my_link</a> <img src="data:,x" alt="Pot">'
        "<ul><li>One<li>Two</ul><table><tr><th>A<th>B<tr><td>1<td>2</table>"
    )
    assert read_document(path, Job()).text.split("\n\n") == [
        *("Menu", "# Soup & more", "my_link [Image: Pot]", "- One\n- Two", "| A | B |\n| --- | --- |\n| 1 | 2 |")
    ]


def test_a_page_that_only_scripts_fill_is_attached_as_its_source(tmp_path):
    (path := tmp_path / "a.html").write_text(source := '<div id="app"></div><script src="app.js"></script>')
    assert read_document(path, Job()).text == source


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [
        ("iso-8859-1", "cp1252", "5 €"),
        ("koi8-r", "koi8-r", "Да"),
        ("gb2312", "gbk", "朱镕基"),
        ("windows-1251", "utf-8", "Да"),
        ("windows-1251", "utf-16", "Да"),
        ("nonsense", "utf-8-sig", "Да"),
    ],
)
def test_a_web_page_is_read_in_its_encoding(tmp_path, declared, saved, text):
    (path := tmp_path / "a.html").write_bytes(f'<meta charset="{declared}"><p>{text}'.encode(saved))
    assert "".join(web.read(path)).strip() == text


def packed(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({"_rels/.rels": "<a/>"} | members).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.doc", COMPOUND, r"97-2003.*\(\.docx\)"),
        ("a", COMPOUND + "Workbook".encode("utf-16-le"), r"97-2003.*\(\.xlsx\)"),
        ("a.pptx", COMPOUND + "EncryptedPackage".encode("utf-16-le"), "locked by a password"),
        ("~$a.xlsx", b"\x03Ann", "lock file"),
        ("a.doc", b"{\\rtf1 Hello}", "Rich Text"),
        ("a.docx", b"Not found", "damaged"),
        ("a.docx", b"", "empty"),
        ("a.docx", {"word/document.xml": "<broken"}, "damaged"),
        ("a.odt", {"content.xml": ""}, r"OpenDocument.*\(\.docx\)"),
        ("a.xlsb", {"xl/workbook.bin": ""}, "binary workbook"),
        ("a.zip", {"a.txt": ""}, "archive"),
        ("a.xlsx", {"xl/worksheets/sheet1.xml": "<v>1</v>" * (MOST_CELLS + 1)}, "500,000 filled cells"),
        ("a.docx", {"word/document.xml": " " * (8 << 20)}, "unpacks to 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_office_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(formats, "LARGEST_XML", 6 << 20)
    path = tmp_path / name
    packed(path, content) if isinstance(content, dict) else path.write_bytes(content)
    with pytest.raises(Problem, match=cause) as refusal:
        read_document(path, Job())
    assert refusal.value.what.startswith(name)
