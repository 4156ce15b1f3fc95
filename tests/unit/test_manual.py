"""The manual's links lead somewhere, and the options that it shows exist."""

import re
import shlex
from pathlib import Path

import pytest

from packager.programs import find_programs

TOP = Path(__file__).parents[2]
MANUAL = sorted(TOP.glob("docs/**/*.md"))
PAGES = [*MANUAL, *TOP.glob("*.md"), *TOP.glob("tests/**/README.md")]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TOP)))


def prose_of(page):
    return FENCED.sub("", page.read_text())


def links_of(page):
    """Return each local link's file and anchor."""
    targets = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / (name or page.name)).resolve(), anchor) for name, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_of(page):
    """Yield the words after `opctl` of each command, in a block or within a sentence."""
    lines = re.findall(r"`(opctl [^`]*)`", prose_of(page))
    for language, block in FENCED.findall(page.read_text()):
        prompt = {"console": r"[$#] ", "sh": ""}.get(language, "(?!)")
        lines += re.findall(rf"^ *{prompt}(?:sudo )?(opctl .*)", block.replace("\\\n", ""), re.M)
    for line in lines:
        yield shlex.split(re.split(r" (?:--|\||&&|>) |; ", line)[0], comments=True)[1:]


@pytest.fixture(scope="module")
def options():
    (program,) = (program for program in find_programs() if program.name == "opctl")
    return {name: set(c.parser._option_string_actions) for name, c in program.commands.items()}


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = [
        (target, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


@each_page
def test_commands_and_options_exist(page, options):
    for name, *words in commands_of(page):
        if name.islower() and not name.startswith("-"):  # Not a placeholder, nor --version.
            shown = {word.partition("=")[0] for word in words if re.match(r"--\w|-[a-zA-Z]$", word)}
            assert shown <= options[name], name


def test_readme_lists_every_page():
    assert set(MANUAL) <= {target for target, _ in links_of(TOP / "README.md")}


def test_pages_that_the_code_names_exist():
    folders = "core", "daemon", "analysis", "client", "packaging", "benchmarks", "etc", "examples"
    files = [path for folder in folders for path in (TOP / folder).rglob("*") if path.is_file()]
    sources = (path.read_bytes() for path in files if path.suffix not in (".pyc", ".so"))
    named = {name.decode() for text in sources for name in re.findall(rb"docs/[\w/-]+\.md", text)}
    assert named
    assert {name for name in named if not (TOP / name).exists()} == set()
