"""The manual's links lead somewhere, and what it says of the command line is true."""

import json
import re
import shlex

import pytest
from markdown_it import MarkdownIt

from elbowroom.app.cli.arguments import parse_arguments
from elbowroom.app.cli.main import main
from tests.support.commands import REFERENCE_DESKTOP, ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def text_of(page):
    return page.read_text(encoding="utf-8")


def tokens_of(page):
    blocks = MarkdownIt().enable("table").parse(text_of(page))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links_of(page):
    """Returns the file and the anchor of each link and picture that stays in the repository."""
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page)]
    parts = [target.partition("#") for target in targets if target and "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors_of(page):
    tokens = tokens_of(page)
    titles = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def help_of(capsys, *command):
    with pytest.raises(SystemExit):
        parse_arguments([*command, "--help"])
    return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


@each_page
def test_links_and_pictures_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name} has no heading {anchor}"


def test_every_page_and_picture_is_linked_to():
    linked = {target for page in PAGES for target, _ in links_of(page) if target != page}
    assert {path for path in DOCS.rglob("*") if path.suffix in (".md", ".png")} <= linked


@each_page
def test_the_source_files_and_modules_that_it_names_exist(page):
    for path in re.findall(r"`((?:app|widgets|tests|packaging|resources)/[\w/.-]*)`", text_of(page)):
        assert (ROOT / path).exists()
    for module in re.findall(r"-m (tests\.[a-z_.]+[a-z])(?![\w.])", text_of(page)):
        path = ROOT.joinpath(*module.split("."))
        assert path.is_dir() or path.with_suffix(".py").exists()


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("app", "widgets", "packaging") for path in (ROOT / folder).rglob("*.py")]
    named = {page for path in sources for page in re.findall(r"(?<!/)docs/[\w/-]+\.md", text_of(path))}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_each_example_is_a_command_that_elbowroom_takes():
    code = [token.content for page in PAGES for token in tokens_of(page) if token.type == "fence"]
    examples = re.findall(r"^(?:elbowroom|python3 start\.py) ([a-z][^>\n]*)", "\n".join(code), re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example, comments=True)
        assert parse_arguments(words).command == words[0]


def test_the_table_of_commands_agrees_with_their_help(capsys):
    page = text_of(DOCS / "command-line.md")
    rows = re.findall(r"^\| (`.*?) \|.*\|(.*)\|$", page.split("## Commands")[1].split("\n## ")[0], re.MULTILINE)
    own_flags = {name: re.findall(FLAG, flags) for names, flags in rows for name in re.findall(r"`([a-z]+)", names)}
    assert set(own_flags) == set(re.findall(r"^ {4}([a-z]+)", help_of(capsys), re.MULTILINE))
    long_flags = set(re.findall(r"--[a-z][\w-]*", page))
    for name, flags in own_flags.items():
        entries = re.findall(r"^ {2}(--?[a-z].*?)(?: {2}|$)", help_of(capsys, name), re.MULTILINE)
        spellings = [set(re.findall(FLAG, entry)) for entry in entries]
        assert set(flags) <= set().union(*spellings), name
        assert [each for each in spellings if not each & long_flags] == [], name


def test_the_example_machine_file_can_be_planned_for(tmp_path, capsys):
    example = next(token.content for token in tokens_of(DOCS / "command-line.md") if token.info == "json")
    (machine := tmp_path / "machine.json").write_text(example)
    assert main(["recommend", "--machine", str(machine), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["picks"]


def test_every_key_of_a_plan_is_documented(hollow, capsys):
    assert main(["plan", str(hollow("llama-3.2-1b")), "--machine", str(REFERENCE_DESKTOP), "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    plan["speed"]["token_ms"] = plan["env"] = None  # Their keys are causes and variables.
    keys = {re.sub(r"(_full_context)?(_range)?$", "", key) for key in keys_in(plan)}
    assert keys - set(re.findall(r"`(\w+)", text_of(DOCS / "json.md"))) == set()


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_the_buttons_that_it_names_are_in_the_window(page):
    source = "".join(text_of(path) for folder in ("app", "widgets") for path in (ROOT / folder).rglob("*.py"))
    names = re.findall(
        r"\b(?:[Pp]ress|[Tt]ick|[Uu]nfold|[Oo]pen|offers) \*\*(.+?)\*\*", " ".join(text_of(page).split())
    )
    assert [name for name in names if f'"{name}' not in source] == []
