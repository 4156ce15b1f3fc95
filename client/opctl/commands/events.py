"""List the events that open here, and whether each can be sampled or only counted."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

from opcore.text import printable
from opctl.arguments.control import add_control, add_json, timeout_from
from opctl.client import COMMAND_SECONDS
from opctl.launch import launch
from opctl.output import print_json, print_notes

_WIDEST_NAME = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="only events with all of these in their name, description or masks",
    )
    parser.add_argument("--all", action="store_true", help="list those that do not open, too")
    add_control(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    request = {"words": list(map(printable, arguments.words)), "all": arguments.all}
    deadline = time.monotonic() + (timeout_from(arguments) or COMMAND_SECONDS)
    result, connection, tool = launch(request, deadline, module="opctld.tools.events")
    connection.close()
    tool.wait()
    if arguments.json:
        print_json(result)
        return
    rows = [row for event in result["events"] for row in _rows(event)]
    width = min(max((len(name) for name, _, _ in rows), default=0), _WIDEST_NAME)
    for name, use, description in [("Event", "Use", "Description"), *rows] if rows else []:
        print(printable(f"{name:<{width}}  {use:<6}  {description}"))
    notes = [f"Default: {result['default']}", *(f"Note: {note}" for note in result["notes"])]
    if result["hidden"]:
        notes.append(f"Not shown: {result['hidden']} that cannot be opened here; see --all")
    print_notes(notes)


def _rows(event: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    use = "sample" if event["sample"] else "count" if event["count"] else "no"
    aliases = f" (also {', '.join(event['aliases'])})" if event["aliases"] else ""
    yield event["name"], use, event["description"] + aliases
    for mask in event["masks"]:
        yield f"  .{mask['name']}", "", f"{mask['value']:#04x}: {mask['description']}"
