"""A man page for each program, and for each command of opctl."""

import copy
import re
from argparse import ArgumentParser, RawDescriptionHelpFormatter

from argparse_manpage.manpage import Manpage

from opcore.config import DEFAULT_CONFIG
from opcore.locations import DEFAULT_SESSION_DIR
from packager.programs import Program
from packager.project import VERSION

_OVERVIEW = {
    "exit status": {
        "0": "Done.",
        "1": "Failed.",
        "2": "Bad usage.",
        "3": "No daemon is running.",
    },
    "environment": {"OPCTL_SESSION_DIR": "The default of --session-dir."},
    "files": {
        DEFAULT_CONFIG: "The daemon's settings.",
        DEFAULT_SESSION_DIR: "The profiles.",
        "/usr/share/doc/opctl": "The manual, by topic.",
    },
}


def pages(program: Program) -> dict[str, str]:
    """Return the program's man pages, keyed by name without the section."""
    description = " ".join((program.parser.description or program.name).split())
    summary = description.partition(". ")[0].removesuffix(".")
    summary = summary[0].lower() + summary[1:]
    if not program.commands:
        page = _page(program.parser, program.name, program.section, summary, "opctl(1)")
        return {program.name: page}

    listing = {
        f"{program.name}-{name}(1)": command.summary for name, command in program.commands.items()
    }
    overview = copy.copy(program.parser)
    overview.usage = "%(prog)s COMMAND [OPTIONS]"
    sections = {"commands": listing, **_OVERVIEW}
    result = {program.name: _page(overview, program.name, 1, summary, "opctld(8)", sections)}
    for name, command in program.commands.items():
        title = f"{program.name}-{name}"
        result[title] = _page(command.parser, title, 1, command.summary, f"{program.name}(1)")
    return result


def _page(
    parser: ArgumentParser,
    title: str,
    section: int,
    summary: str,
    see_also: str,
    lists: dict[str, dict[str, str]] | None = None,
) -> str:
    parser = copy.copy(parser)
    description, parser.description = parser.description or "", None
    # Wrapping is man's job. Done here, it could bring a dot or a quote to the start of a line.
    parser.formatter_class = RawDescriptionHelpFormatter
    page = Manpage(parser)
    page.prog, page.section, page.description = title, section, summary
    page.source, page.manual = f"opctl {VERSION}", "opctl Manual"
    page.add_section("description", "=", _paragraphs(description, parser.prog))
    for heading, items in (lists or {}).items():
        entries = (f".TP\n\\fB{_escape(term)}\\fR\n{_escape(text)}" for term, text in items.items())
        page.add_section(heading, "=", "\n".join(entries))
    page.add_section("see also", "=", see_also)
    lines = (line for line in str(page).splitlines() if line)
    text = "".join(f"{line}\n" for line in lines).replace(page.date.replace("-", r"\-"), page.date)
    # argparse-manpage passes on help that starts like a request, as with './data' or a quote.
    return re.sub(r"^(?='|\.(?![A-Za-z]{1,2}\b))", r"\\&", text, flags=re.MULTILINE)


def _paragraphs(text: str, command: str) -> str:
    """Return roff. A paragraph of indented lines or commands is an example, and is not filled."""
    paragraphs = []
    for paragraph in text.strip().split("\n\n"):
        is_example = all(line.startswith((" ", f"{command} ")) for line in paragraph.splitlines())
        escaped = _escape(paragraph)
        paragraphs.append(f".RS\n.nf\n{escaped}\n.fi\n.RE" if is_example else escaped)
    return "\n.PP\n".join(paragraphs)


def _escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-")
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)
