"""List the events that open here, and whether each can be sampled or only counted.

Each event is tried on the kernel with your own rights and one of its masks, and no daemon is
needed. An event that opens may still count nothing, since most PMUs accept any code.
"""

import argparse
from collections.abc import Iterator
from typing import Any

from opcore.text import printable
from opctl.arguments.control import add_control, add_json, timeout_from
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
    timeout_from(arguments)  # Nothing is waited for, but a malformed time is still an error.
    result = _list_events(list(map(printable, arguments.words)), shows_all=arguments.all)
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


def _list_events(words: list[str], *, shows_all: bool) -> dict[str, Any]:
    """Return the listing as --json prints it."""
    from opcollect.perf.availability import try_events
    from opctl.perf_setup import prepare_for_perf_events

    prepare_for_perf_events()
    default, events, notes = try_events(words)
    shown = [
        listing._asdict()
        | {"masks": [mask._asdict() for mask in listing.masks]}
        | {"sample": can_sample, "count": refusal is None, "reason": refusal}
        for listing, can_sample, refusal in events
        if refusal is None or shows_all
    ]
    hidden = len(events) - len(shown)
    return {"default": default.name, "events": shown, "hidden": hidden, "notes": notes}


def _rows(event: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    use = "sample" if event["sample"] else "count" if event["count"] else "no"
    aliases = f" (also {', '.join(event['aliases'])})" if event["aliases"] else ""
    yield event["name"], use, event["description"] + aliases
    for mask in event["masks"]:
        yield f"  .{mask['name']}", "", f"{mask['value']:#04x}: {mask['description']}"
