"""An annotation as text: counts in the margin, with several events side by side."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from opanalysis.render.table import header, image_labels
from opanalysis.symbols.demangle import shorten
from opanalysis.symbols.files.snapshot import copy_name
from opcore.text import printable

_Part = dict[str, Any]
_Shortener = Callable[[str], str]
# The counts for the margin, or the titles, or nothing; and the text beside them.
_Line = tuple[list[str], str]

# An inlined function with less of its host's samples than this gets no listing of its own.
_MINOR_SHARE = 0.01


def render(annotation: _Part, *, full_names: bool = False) -> list[str]:
    named: _Shortener = str if full_names else shorten
    lines = header(annotation)
    if not annotation["total"]:
        return [*lines, "", printable(f"There are 0 samples: {annotation['why_empty']}.")]
    events = [event["name"] for event in annotation["events"] if event["samples"]]
    has_calls = any("inclusive_counts" in function for function in annotation["functions"])
    titles = [
        title
        for event in events
        for cost in (("self", "inclusive") if has_calls else ("",))
        for title in (f"{event if events[1:] else ''} {cost}".strip() or "samples", "%")
    ]
    images = image_labels(annotation["functions"], short=False)
    body: list[_Line] = [(list(map(printable, titles)), "")]
    for function in annotation["functions"]:
        if body[1:]:
            body.append(([], ""))
        title = f"{named(function['symbol'])} in {images[function['image'], function['build']]}"
        if inlined := function.get("only_inlined"):
            title = f"{', '.join(map(named, inlined))}, inlined into {title}"
        body.append((_margin(function, events), title))
        if function["assembly"]:
            body += _assembly(function["assembly"], events, named)
        elif function["source"]:
            body += _source(function, events, named)
        else:
            body.append(([], "  (nothing to show: see the warnings)"))
    widths = [max(len(cells[i]) for cells, _ in body if cells) for i in range(len(titles))]
    lines.append("")
    for cells, text in body:
        margin = "  ".join(map(str.rjust, cells or [""] * len(widths), widths))
        lines.append(f"{margin}  {printable(text)}".rstrip())
    return lines


def _margin(part: _Part, events: list[str]) -> list[str]:
    cells: list[str] = []
    costs = [part[key] for key in ("counts", "inclusive_counts") if key in part]
    for counts in (cost.get(event) for event in events for cost in costs):
        cells += (f"{counts['samples']:,}", f"{counts['percent']:.2f}") if counts else ("", "")
    return cells


def _calls(row: _Part, named: _Shortener) -> str:
    """Return a note that names what a line or an instruction calls most."""
    names = [call["symbol"].removesuffix("@plt") for call in row.get("calls", ())]
    names = list(dict.fromkeys(names))
    if not names or names == [(row.get("target") or "").removesuffix("@plt")]:
        return ""
    return f"  [calls {named(names[0])}{f' and {len(names) - 1} more' if names[1:] else ''}]"


def _shown_path(file: str | None, found_at: str | None) -> str:
    """Return what heads a listing. The name of a copy that `record` kept would tell nothing."""
    if file and found_at and os.path.basename(found_at) == copy_name(file):
        return f"{file}, as it was recorded"
    return found_at or file or "(no file)"


def _source(function: _Part, events: list[str], named: _Shortener) -> Iterator[_Line]:
    minor = 0
    cost = "inclusive_counts" if "inclusive_counts" in function else "counts"
    for listing in function["source"]:
        path = _shown_path(listing["file"], listing["found_at"])
        if not listing["inlined"]:
            yield [], f"  {path}"
        elif any(
            counts["events"] >= _MINOR_SHARE * function[cost][event]["events"]
            for event, counts in listing[cost].items()
        ):
            calls = ", ".join(map(os.path.basename, listing["called_from"])) or "an unknown line"
            yield [], ""
            yield [], f"  {named(listing['function'])}, inlined at {calls} and counted there too"
            yield [], f"  {path}"
        else:
            minor += 1
            continue
        previous = None
        for row in listing["lines"]:
            if listing["found_at"] and previous and row["line"] > previous + 1:
                yield [], f"{'...':>7}"
            previous = row["line"]
            text = (row["text"] or "").expandtabs() if previous else "(code without a line)"
            if note := _calls(row, named):
                text = (text.rstrip() + note) if text else note.lstrip()
            yield _margin(row, events), f"{previous or '':>7}  {text}"
    if minor:
        yield [], f"  ({minor} more inlined, each under {_MINOR_SHARE:.0%} of it; --json has all)"


def _assembly(instructions: list[_Part], events: list[str], named: _Shortener) -> Iterator[_Line]:
    width = len(instructions[-1]["address"])
    previous = None
    for row in instructions:
        if "line" in row and previous != (place := (row["file"], row["line"], row["inlined"])):
            previous = place
            yield [], f"  {_origin(row, named)}"
        target = f" <{named(row['target'])}>" if row["target"] else ""
        target += _calls(row, named)
        yield _margin(row, events), f"    {row['address']:>{width}}  {row['text']}{target}"


def _origin(row: _Part, named: _Shortener) -> str:
    if not row["line"]:
        return "(code without a line)"
    inlined = f" (inlined {named(row['inlined'][0])})" if row["inlined"] else ""
    text = (row["source"] or "").strip().expandtabs()
    return f"{os.path.basename(row['file'])}:{row['line']}{inlined}  {text}"
