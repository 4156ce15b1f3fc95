"""The annotated source that a page carries."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from opanalysis.aggregate import Detail, FrameTable
from opanalysis.dataset import Dataset
from opanalysis.exports.html.cells import Cells
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.sides import Side
from opanalysis.exports.options import Options
from opanalysis.python_frames import has_python_frames
from opanalysis.reports.annotation.annotator import AnnotateOptions, annotate
from opanalysis.reports.annotation.functions import place_of, sampled_chains
from opanalysis.series import Series
from opanalysis.symbols.demangle import shorten
from opcore.errors import OpctlError, UsageError

MOST_FUNCTIONS = 30
_LONGEST_LINE = 400
# An image's path and build, a function, and an address in it or a line of Python.
_Place = tuple[str, str | None, str, int]


def annotated_source(
    side: Side, events: list[str], options: Options, functions: Functions
) -> dict[str, Any]:
    """Return the listings, and each event's cells.

    The lines of all listings are numbered, as `row`. Inlined code counts at several, so a cell's
    key is an index into `rowSets`.
    """
    annotated, notes = _annotate(side.profile, options)
    listed: list[dict[str, Any]] = []
    rows = _Rows()
    for one in annotated:
        number = functions.find(one["symbol"], one["image"], one["build"])
        if one["source"] and number is not None:
            listings = [_listing(listing, one, functions, rows) for listing in one["source"]]
            listed.append({"function": number, "listings": listings})
    if not listed:
        return {"functions": [], "notes": notes}
    keys: dict[tuple[int, ...], int] = {}
    key_at = {place: keys.setdefault(tuple(some), len(keys)) for place, some in rows.at.items()}
    return {
        "functions": listed,
        "notes": notes,
        "rowCount": rows.count,
        "rowSets": list(keys),
        "cells": _cells(side, events, key_at),
    }


class _Rows:
    def __init__(self) -> None:
        self.count = 0
        self.at: dict[_Place, list[int]] = defaultdict(list)

    def add(self, function: dict[str, Any], addresses: list[int]) -> int:
        for address in addresses:
            place = function["image"], function["build"], function["symbol"], address
            self.at[place].append(self.count)
        self.count += 1
        return self.count - 1


def _annotate(profile: Dataset, options: Options) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the functions, with notes on what is missing. That is too usual for a warning."""
    if not options.source:
        return [], ["this page was exported with --no-source"]
    request = AnnotateOptions(
        threshold=0,
        limit=MOST_FUNCTIONS,
        source=True,
        calls=False,
        addresses=True,
        source_dir=options.source_dir,
        root=options.root,
    )
    told = list(profile.warnings)
    try:
        annotation = annotate(profile, request)
    except UsageError:
        raise
    except OpctlError as error:
        return [], ["; ".join(filter(None, (error.message, error.hint)))]
    finally:
        profile.warnings[:] = told
    return annotation["functions"], [note for note in annotation["warnings"] if note not in told]


def _listing(
    listing: dict[str, Any], owner: dict[str, Any], functions: Functions, rows: _Rows
) -> object:
    return {
        "function": functions.find(listing["function"], owner["image"], owner["build"]),
        "name": shorten(listing["function"]),
        "file": listing["file"],
        "inlined": listing["inlined"],
        "lines": [
            {
                "line": line["line"],
                "text": _fitted(line["text"]),
                "row": rows.add(owner, line["addresses"]),
            }
            for line in listing["lines"]
        ],
    }


def _cells(side: Side, events: list[str], key_at: dict[_Place, int]) -> list[object]:
    profile, paths = side.profile, {place[0] for place in key_at}
    has_python = any(has_python_frames(one.histogram.stack_tree) for one in profile.series)
    table = FrameTable(profile, Detail.FUNCTION | Detail.ADDRESS, callers=has_python)
    key_of: dict[int, int | None] = {}

    def counted(series: list[Series]) -> Iterator[tuple[int, int, int]]:
        wanted = (one for one in series if has_python or one.image.path in paths)
        for (number, *_), _, samples, cost, _ in sampled_chains(table, wanted):
            if number not in key_of:
                frame = table.frames[number]
                place = frame.image, frame.build, frame.function, place_of(frame)
                key_of[number] = key_at.get(place)
            if (key := key_of[number]) is not None:
                yield key, samples, cost

    found: list[object] = []
    for event in events:
        cells = Cells()
        for group in side.groups(event):
            cells.add(group, counted(group.series))
        found.append(cells.describe())
    return found


def _fitted(text: str | None) -> str | None:
    if text is None:
        return None
    text = text.expandtabs()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"
