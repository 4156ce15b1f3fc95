"""Names the code of two profiles at the detail that both have.

One build may be stripped, or have no DWARF, where the other is not. Its functions, lines and
inlined frames would then all seem to be new or gone. What a side lacks is judged from its samples,
so it does not matter why: a strip of local symbols, or one file compiled without -g, counts too.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from opanalysis.graph.inclusive import inclusive_counts
from opanalysis.labels import Values
from opanalysis.profile import Profile
from opanalysis.reports.diff.pairing import NAMELESS, without_folder
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols.namer import UNKNOWN_LINE
from opanalysis.symbols.symbolizer import Namer, SourceLocation, Symbolizer
from opcore.model.images import Image
from opcore.symboltable import Symbol

# A side lacks names if it has so many samples without one, and so many times the other's share.
_LEAST_NAMELESS, _NAMELESS_RATIO = 10, 10
_MAX_LISTED = 5
# So many addresses of a function are enough to tell whether its lines have moved.
_MAX_PROBES = 64
# The samples of one image on one side, by function and by whether they have a line.
_Survey = Counter[tuple[str, bool]]


@dataclass
class _Limits:
    """What both sides know of one image. `named` is None while both have all names."""

    image: str
    named: set[str] | None = None
    has_lines: bool = True
    without_lines: set[str] = field(default_factory=set)

    def name_for(self, function: str) -> str:
        is_named = self.named is None or function in self.named
        return function if is_named else f"{self.image}+[unnamed]"

    def lacks_lines(self, function: str) -> bool:
        return not self.has_lines or function in self.without_lines


class _LimitedNamer:
    """A Namer that tells no more than the limits allow."""

    def __init__(self, namer: Namer, limits: _Limits) -> None:
        self._namer, self._limits = namer, limits

    def __getattr__(self, name: str) -> Any:
        return getattr(self._namer, name)

    @property
    def may_have_lines(self) -> bool:
        limits = self._limits
        return not limits.has_lines or bool(limits.without_lines) or self._namer.may_have_lines

    def symbol(self, offset: int) -> str:
        return self._limits.name_for(self._namer.symbol(offset))

    def places(self, offset: int, *, with_functions: bool) -> list[SourceLocation]:
        if self._limits.lacks_lines(function := self.symbol(offset)):
            return [SourceLocation(function, function, 0)]
        if not self._namer.may_have_lines:
            return []
        return self._namer.places(offset, with_functions=with_functions)

    def line(self, offset: int) -> str:
        function = self.symbol(offset)
        return f"{function}:0" if self._limits.lacks_lines(function) else self._namer.line(offset)

    def inlined(self, offset: int) -> str:
        function = self.symbol(offset)
        if self._limits.lacks_lines(function):
            return function
        inlined = self._namer.inlined(offset)
        return function if inlined == self._namer.symbol(offset) else inlined


class _LimitedSymbolizer:
    def __init__(self, symbolizer: Symbolizer, limits: dict[str, _Limits]) -> None:
        self._symbolizer, self._limits = symbolizer, limits

    def __getattr__(self, name: str) -> Any:
        return getattr(self._symbolizer, name)

    def namer_for(self, store: str, image: Image) -> Namer:
        namer, limits = self._symbolizer.namer_for(store, image), self._limits.get(image.path)
        return cast(Namer, _LimitedNamer(namer, limits)) if limits else namer


def with_common_detail(
    old: Profile, new: Profile, names: list[str], *, callers: bool
) -> tuple[Profile, Profile]:
    """Return both profiles, named so that they pair, and warn of the detail that is given up.

    `names` are the dimensions that will be compared, and `callers` says that stacks will be.
    """
    lines = "line" in names or "inlined" in names
    if not (lines or "symbol" in names) or not (counterparts := _counterparts(old, new)):
        return old, new
    before, after = (_survey(side, counterparts, lines, callers) for side in (old, new))
    found = [_limits(name, before[name], after[name]) for name in sorted(before.keys() & after)]
    unnamed = [one.image for one in found if one.named is not None]
    unlined = [one.image for one in found if one.without_lines or not one.has_lines]
    if unnamed:
        new.warnings.append(
            f"one side lacks names in {_listed(unnamed)}, so the functions that it does not name "
            "are compared as one; give its --debug-file"
        )
    if only_unlined := [image for image in unlined if image not in unnamed]:
        new.warnings.append(
            f"one side lacks lines and inlined functions in {_listed(only_unlined)}, so functions "
            "without them are compared whole; give its --debug-file"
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


def _counterparts(old: Profile, new: Profile) -> dict[str, str]:
    """Return the shared name of each path whose code the two sides may know differently.

    Images correspond by base name. So do the two main programs, whatever they are called.
    """
    sides = [{image for _, image in referenced_images(side.series)} for side in (old, new)]
    names = {i.path: str(without_folder("image", i.path)) for i in sides[0] | sides[1]}
    held = [{names[image.path] for image in side} for side in sides]
    before, after = (names.get(_main_program(side.series)) for side in (old, new))
    if before and after and before not in held[1] and after not in held[0]:
        names = {path: after if name == before else name for path, name in names.items()}
    differing = {names[image.path] for image in sides[0] ^ sides[1]}
    differing |= {names[one.image.path] for one in (*old.series, *new.series) if one.names}
    return {path: name for path, name in names.items() if name in differing}


def _main_program(series: list[Series]) -> str:
    samples: Counter[str] = Counter()
    for one in series:
        samples[one.key.app] += one.histogram.samples
    return max(samples, key=samples.__getitem__, default="")


def _sampled(
    profile: Profile, counterparts: dict[str, str], names: list[str], callers: bool
) -> Iterator[tuple[Image, Values, int]]:
    """Yield an image's path and build, values for these dimensions, and their samples."""
    if callers:
        counts = inclusive_counts(profile, names, profile.series, None, lambda *place: place)
    else:
        series = [one for one in profile.series if one.image.path in counterparts]
        counts = profile.counts(names, series)
    for (image, _, values), (samples, _) in counts.items():
        if image.path in counterparts and samples:
            yield Image(image.path, image.build), values, samples


def _survey(
    profile: Profile, counterparts: dict[str, str], lines: bool, callers: bool
) -> dict[str, _Survey]:
    names = ["symbol", "line"] if lines else ["symbol"]
    surveys: dict[str, _Survey] = defaultdict(Counter)
    for image, values, samples in _sampled(profile, counterparts, names, callers):
        has_line = lines and values[1] != UNKNOWN_LINE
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
    old: Profile, new: Profile, counterparts: dict[str, str], callers: bool
) -> dict[str, set[str]]:
    """Return each image's functions whose lines have other numbers on the other side."""
    before, after = (_sampled_code(side, counterparts, callers) for side in (old, new))
    moved = defaultdict(set)
    for image, function in before.keys() & after:
        if _has_moved(before[image, function], after[image, function]):
            moved[image].add(function)
    return moved


def _has_moved(before: list[_Code], after: list[_Code]) -> bool:
    """Tell whether a function begins at another line, or has kept its size but not its lines."""
    starts = [{code.first_line() for code in side} - {0} for side in (before, after)]
    if not all(starts):
        return False
    if starts[0] != starts[1]:
        return True
    if before[1:] or after[1:]:  # Nothing says which of several namesakes correspond.
        return False
    old, new = before[0], after[0]
    if old.symbol.end - old.symbol.start != new.symbol.end - new.symbol.start:
        return False
    distances = sorted({*old.sampled, *new.sampled})
    probes = distances[:: len(distances) // _MAX_PROBES + 1]
    lines = ((old.line_at(distance), new.line_at(distance)) for distance in probes)
    return any(one and other and one != other for one, other in lines)


def _sampled_code(
    profile: Profile, counterparts: dict[str, str], callers: bool
) -> dict[tuple[str, str], list[_Code]]:
    """Return the code that has lines, by the shared name of its image and by function."""
    cited = {image[:2]: (store, image) for store, image in referenced_images(profile.series)}
    addresses = defaultdict(list)
    for image, values, _ in _sampled(profile, counterparts, ["symbol", "address"], callers):
        addresses[image, str(values[0])].append(int(str(values[1]), 16))
    found = defaultdict(list)
    for (image, function), listed in addresses.items():
        namer = profile.symbolizer.namer_for(*cited[image[:2]])
        if namer.may_have_lines and (symbol := namer.symbol_at(listed[-1])):
            inside = [at - symbol.start for at in listed if symbol.start <= at < symbol.end]
            found[counterparts[image.path], function].append(_Code(namer, symbol, inside))
    return found


def _limits(image: str, before: _Survey, after: _Survey) -> _Limits:
    limits = _Limits(image)
    for one, other in ((before, after), (after, before)):
        samples, others = _nameless(one), _nameless(other)
        is_poorer = samples * other.total() >= _NAMELESS_RATIO * others * one.total()
        if samples >= _LEAST_NAMELESS and is_poorer:
            limits.named = {function for function, _ in one if not NAMELESS.search(function)}
    sampled = [{limits.name_for(function) for function, _ in side} for side in (before, after)]
    lined = [
        {limits.name_for(function) for function, has_line in side if has_line}
        for side in (before, after)
    ]
    limits.has_lines = bool(lined[0]) == bool(lined[1])
    limits.without_lines = (lined[0] ^ lined[1]) & sampled[0] & sampled[1]
    return limits


def _nameless(survey: _Survey) -> int:
    return sum(samples for (function, _), samples in survey.items() if NAMELESS.search(function))


def _limited(profile: Profile, by_path: dict[str, _Limits]) -> Profile:
    def with_jit_names(series: Series) -> Series:
        limits = by_path.get(series.image.path)
        if not (limits and series.names):
            return series
        return series._replace(names={at: limits.name_for(n) for at, n in series.names.items()})

    limited = copy.copy(profile)
    limited.series = list(map(with_jit_names, profile.series))
    limited.symbolizer = cast(Symbolizer, _LimitedSymbolizer(profile.symbolizer, by_path))
    return limited


def _listed(images: list[str]) -> str:
    more = len(images[_MAX_LISTED:])
    return ", ".join(images[:_MAX_LISTED]) + (f" and {more:,} more" if more else "")
