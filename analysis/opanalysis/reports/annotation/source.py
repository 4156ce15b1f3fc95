"""A function's samples by source line, with a listing of its own for each inlined function."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from opanalysis.reports.annotation.calls import InclusiveCost
from opanalysis.reports.annotation.counts import Counts
from opanalysis.reports.annotation.functions import SampledFunction
from opanalysis.reports.annotation.sourcefiles import SourceFile

# Takes a file's name as compiled, and the last line that is needed of it.
Opener = Callable[[str, int], SourceFile | None]


@dataclass
class Listing:
    """The lines of one function in one file. Line 0 stands for code that has no line.

    `addresses` has the ELF addresses of each line that have samples or that call.
    """

    function: str
    file: str
    is_inlined: bool
    depth: int
    total: Counts = field(default_factory=Counts)
    lines: defaultdict[int, Counts] = field(default_factory=lambda: defaultdict(Counts))
    addresses: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    called_from: set[tuple[str, int]] = field(default_factory=set)


def listings_of(function: SampledFunction) -> list[Listing]:
    """Return the function's listings, or none if no sample has a line.

    A sample counts at its own line, and at each call through which its code was inlined. So the
    function's own listings add up to its total.
    """
    found: dict[tuple[str, str, bool], Listing] = {}
    assert function.namer
    for elf_address in function.addresses:
        counts = function.at.get(elf_address, Counts())
        frames = function.namer.frames(elf_address)[::-1]
        places = [(frame.file, frame.line if frame.file else 0) for frame in frames] or [("", 0)]
        counted = set()
        for depth, (file, line) in enumerate(places):
            key = frames[depth].function if depth else function.name, file, depth > 0
            if key not in found:
                found[key] = Listing(*key, depth)
            if depth and places[depth - 1][1]:
                found[key].called_from.add(places[depth - 1])
            if key not in counted:  # A recursive function may be inlined into itself.
                counted.add(key)
                found[key].total.add(counts)
                found[key].lines[line].add(counts)
                found[key].addresses[line].add(elf_address)
    listings = list(found.values())
    return listings if any(any(listing.lines) for listing in listings) else []


def describe_source(
    listings: list[Listing],
    inclusive: InclusiveCost | None,
    context: int,
    open_source: Opener,
    totals: Mapping[str, int],
    with_addresses: bool = False,
) -> list[dict[str, Any]]:
    def order(listing: Listing) -> tuple[object, ...]:
        weight = listing.total.weight(totals)
        return listing.is_inlined, -weight, listing.depth, listing.function, listing.file

    described = []
    for listing in sorted(listings, key=order):
        file = open_source(listing.file, max(listing.lines)) if any(listing.lines) else None
        shown = set(listing.lines)
        length = len(file.lines) if file else 0
        for line in filter(None, listing.lines):
            shown.update(range(max(line - context, 1), min(line + context, length) + 1))
        lines = [
            {"line": line or None, "text": file and file.line(line)}
            | listing.lines.get(line, Counts()).describe(totals)
            | (inclusive.describe_with_calls(listing.addresses[line], totals) if inclusive else {})
            | ({"addresses": sorted(listing.addresses[line])} if with_addresses else {})
            for line in sorted(shown)
        ]
        addresses = set[int]().union(*listing.addresses.values())
        described.append(
            {
                "function": listing.function,
                "file": listing.file or None,
                "found_at": file and file.path,
                "inlined": listing.is_inlined,
                "called_from": [f"{name}:{line}" for name, line in sorted(listing.called_from)],
                **listing.total.describe(totals),
                **(inclusive.describe(addresses, totals) if inclusive else {}),
                "lines": lines,
            }
        )
    return described
