"""Names the code of two profiles at the detail that both have.

One build may be stripped, or have no DWARF, where the other is not. Its functions, lines and
inlined frames would then all seem to be new or gone. What a side lacks is judged from its samples,
so it does not matter why: a strip of local symbols, or one file compiled without -g, counts too.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opanalysis.aggregate import Aggregation, Detail, FrameTable, Function, Values
from opanalysis.dataset import Dataset, Labels
from opanalysis.dimensions import detail_of
from opanalysis.frames import function_without_line
from opanalysis.python_frames import has_python_frames
from opanalysis.reports.diff.functions import Counterparts
from opanalysis.reports.diff.sides import NAMELESS
from opanalysis.stacks import trees_of
from opanalysis.symbols.namer import Namer
from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image
from opcore.symboltable import Symbol

# A side lacks names if it has so many samples without one, and so many times the other's share.
_LEAST_NAMELESS, _NAMELESS_RATIO = 10, 10
_MAX_LISTED = 5
_SIDES = "old", "new"
# So many addresses of a function are enough to tell whether its lines have moved.
_MAX_PROBES = 64
# The parts that a compiler splits off a function begin somewhere in its middle.
_SPLIT_OFF = re.compile(r"\.(?:cold|part)\b")
# The samples of one image on one side, by function and by whether they have a line.
_Survey = Counter[tuple[str, bool]]


@dataclass
class _Limits:
    """What both sides know of one image. `named` is None while both have all names.

    `unnamed_on` and `unlined_on` have the sides that lack names, and those that lack lines.
    """

    image: str
    named: set[str] | None = None
    has_lines: bool = True
    without_lines: set[str] = field(default_factory=set)
    unnamed_on: set[str] = field(default_factory=set)
    unlined_on: set[str] = field(default_factory=set)

    @property
    def unnamed(self) -> str:
        return f"{self.image}+[unnamed]"

    def name_for(self, function: str) -> str:
        is_named = self.named is None or function in self.named
        return function if is_named else self.unnamed

    def lacks_lines(self, function: str) -> bool:
        return not self.has_lines or function in self.without_lines

    def applied_to(self, labels: Labels) -> Labels:
        def as_filtered(function: Function, label: str) -> Function:
            if label == self.unnamed:  # It must not answer to a name that only one side knows.
                return Function(label, (label,))
            return labels.as_filtered(function, label)

        return labels._replace(
            of_function=lambda function: self.name_for(labels.of_function(function)),
            lacks_lines=self.lacks_lines,
            as_filtered=as_filtered,
        )


def with_common_detail(
    old: Dataset, new: Dataset, paired: Counterparts, names: list[str], *, callers: bool
) -> tuple[Dataset, Dataset]:
    """Return both profiles, named so that they pair, and warn of the detail that is given up.

    `names` are the dimensions that will be compared, and `callers` says that stacks will be.
    """
    lines = bool(detail_of(names) & (Detail.LINE | Detail.INLINED))
    shared, differing = paired
    counterparts = {path: name for path, name in shared.items() if name in differing}
    if not counterparts:
        return old, new
    before, after = (_survey(side, counterparts, lines, callers) for side in (old, new))
    found = [_limits(name, before[name], after[name]) for name in sorted(before.keys() & after)]
    unnamed = [one.image for one in found if one.named is not None]
    unlined = [one.image for one in found if one.without_lines or not one.has_lines]
    for side in _SIDES:
        if images := [one.image for one in found if side in one.unnamed_on]:
            new.warnings.append(
                f"the {side} side lacks names in {_listed(images)}, so the functions that it does "
                "not name are compared as one; give its --debug-file"
            )
        if images := [one.image for one in found if side in one.unlined_on and not one.unnamed_on]:
            new.warnings.append(
                f"the {side} side lacks lines and inlined functions in {_listed(images)}, so "
                "functions without them are compared whole; give its --debug-file"
            )
    moved = _moved_functions(old, new, counterparts, callers) if "line" in names else {}
    if moved:
        new.warnings.append(
            f"an edit has moved the lines of functions in {_listed(sorted(moved))}, "
            "so those are compared whole"
        )
    for one in found:
        one.without_lines |= moved.get(one.image, set())
    limited = {one.image: one for one in found if one.image in (*unnamed, *unlined, *moved)}
    by_path = {path: limited[name] for path, name in counterparts.items() if name in limited}
    return (_limited(old, by_path), _limited(new, by_path)) if by_path else (old, new)


def _sampled(
    profile: Dataset, counterparts: dict[str, str], names: list[str], callers: bool
) -> Iterator[tuple[Image, Values, int]]:
    """Yield an image, values for these dimensions, and their samples."""
    aggregation = Aggregation(profile, names, callers=callers, is_quiet=True)
    if callers:
        counts = aggregation.inclusive(lambda *place: place)
    else:
        counts = aggregation.own(
            one
            for one in profile.series
            if one.image.path in counterparts or has_python_frames(one.histogram.stack_tree)
        )
    for (image, _, values), (samples, _) in counts.items():
        if image.path in counterparts and samples:
            yield image, values, samples


def _survey(
    profile: Dataset, counterparts: dict[str, str], lines: bool, callers: bool
) -> dict[str, _Survey]:
    names = ["symbol", "line"] if lines else ["symbol"]
    surveys: dict[str, _Survey] = defaultdict(Counter)
    for image, values, samples in _sampled(profile, counterparts, names, callers):
        has_line = lines and function_without_line(values[1]) is None
        surveys[counterparts[image.path]][str(values[0]), has_line] += samples
    return surveys


class _Code(NamedTuple):
    """A function of one build, and how far into it each sampled address lies."""

    namer: Namer
    symbol: Symbol
    sampled: list[int]

    def first_line(self) -> int:
        frames = self.namer.frames(self.symbol.start)
        return frames[-1].line if frames else 0

    def line_at(self, distance: int) -> int:
        frames = self.namer.frames(self.symbol.start + distance)
        return frames[0].line if frames else 0


def _moved_functions(
    old: Dataset, new: Dataset, counterparts: dict[str, str], callers: bool
) -> dict[str, set[str]]:
    """Return each image's functions whose lines have other numbers on the other side."""
    before, after = (_sampled_code(side, counterparts, callers) for side in (old, new))
    moved = defaultdict(set)
    for image, function in before.keys() & after:
        if _has_moved(before[image, function], after[image, function]):
            moved[image].add(function)
    starts = [_python_starts(side, counterparts) for side in (old, new)]
    for image, function in starts[0].keys() & starts[1]:
        if starts[0][image, function].isdisjoint(starts[1][image, function]):
            moved[image].add(function)
    return moved


def _python_starts(
    profile: Dataset, counterparts: dict[str, str]
) -> dict[tuple[str, str], set[int]]:
    """Return the first lines of Python's functions, by their file's shared name and their own."""
    starts = defaultdict(set)
    for _, tree in () if profile.is_native else trees_of(profile.series):
        for code in tree.table:
            if isinstance(code, SymbolicFunction) and code.image.path in counterparts:
                starts[counterparts[code.image.path], code.name].add(code.first_line)
    return starts


def _has_moved(before: list[_Code], after: list[_Code]) -> bool:
    """Tell whether a function begins at another line, or has kept its size but not its lines."""
    starts = [{code.first_line() for code in side} - {0} for side in (before, after)]
    if not all(starts):
        return False
    # Of namesakes that are summed, a side may have sampled or called only some.
    if not (starts[0] <= starts[1] or starts[1] <= starts[0]):
        return True
    if before[1:] or after[1:]:  # Nothing says which of them correspond.
        return False
    old, new = before[0], after[0]
    if old.symbol.end - old.symbol.start != new.symbol.end - new.symbol.start:
        return False
    distances = sorted({*old.sampled, *new.sampled})
    probes = distances[:: len(distances) // _MAX_PROBES + 1]
    lines = ((old.line_at(distance), new.line_at(distance)) for distance in probes)
    return any(one and other and one != other for one, other in lines)


def _sampled_code(
    profile: Dataset, counterparts: dict[str, str], callers: bool
) -> dict[tuple[str, str], list[_Code]]:
    """Return the code that has lines, by the shared name of its image and by function."""
    table = FrameTable(profile, Detail.FUNCTION | Detail.ADDRESS, callers=callers)
    for image in table.images if callers else {one.image for one in profile.series}:
        if image.path in counterparts:
            table.resolve(image)
    found: dict[tuple[str, str], dict[tuple[Namer, Symbol], _Code]] = defaultdict(dict)
    for frame, (_, image, function, namer) in zip(table.frames, table.origins, strict=True):
        symbol = function.symbol
        if namer and symbol and not _SPLIT_OFF.search(symbol.name) and namer.may_have_lines:
            codes = found[counterparts[image.path], frame.function]
            code = codes.setdefault((namer, symbol), _Code(namer, symbol, []))
            code.sampled.append(frame.address - symbol.start)
    return {key: list(codes.values()) for key, codes in found.items()}


def _limits(image: str, before: _Survey, after: _Survey) -> _Limits:
    limits = _Limits(image)
    for side, one, other in zip(_SIDES, (before, after), (after, before), strict=True):
        samples, others = _nameless(one), _nameless(other)
        is_poorer = samples * other.total() >= _NAMELESS_RATIO * others * one.total()
        if samples >= _LEAST_NAMELESS and is_poorer:
            limits.named = {function for function, _ in one if not NAMELESS.search(function)}
            limits.unnamed_on.add(side)
    sampled = [{limits.name_for(function) for function, _ in side} for side in (before, after)]
    lined = [
        {limits.name_for(function) for function, has_line in side if has_line}
        for side in (before, after)
    ]
    limits.has_lines = bool(lined[0]) == bool(lined[1])
    limits.without_lines = (lined[0] ^ lined[1]) & sampled[0] & sampled[1]
    for side, own in zip(_SIDES, lined, strict=True):
        if limits.without_lines - own or not (own or limits.has_lines):
            limits.unlined_on.add(side)
    return limits


def _nameless(survey: _Survey) -> int:
    return sum(samples for (function, _), samples in survey.items() if NAMELESS.search(function))


def _limited(profile: Dataset, by_path: dict[str, _Limits]) -> Dataset:
    limited = profile.with_series(profile.series)
    limited.labels = {
        path: by_path[path].applied_to(labels) if path in by_path else labels
        for path, labels in profile.labels.items()
    }
    return limited


def _listed(images: list[str]) -> str:
    more = len(images[_MAX_LISTED:])
    return ", ".join(images[:_MAX_LISTED]) + (f" and {more:,} more" if more else "")
