"""How the dimensions of a report apply to stacks: some name frames, and the rest divide samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from opanalysis.dimensions import DIMENSIONS
from opanalysis.graph.naming import Detail, Frame, Naming
from opanalysis.graph.tree import CallTree
from opanalysis.series import Series
from opanalysis.stacks import has_stacks
from opanalysis.symbols.namer import UNKNOWN_LINE

if TYPE_CHECKING:
    from opanalysis.profile import Profile

Values = tuple[object, ...]

# The dimensions that change from frame to frame, and what it takes to tell their values apart.
FRAME_DIMENSIONS = {
    "image": Detail.IMAGE,
    "symbol": Detail.FUNCTION,
    "inlined": Detail.FUNCTION,
    "line": Detail.LINE,
    "address": Detail.ADDRESS,
}
FRAME_VALUES: dict[str, Callable[[Frame], str]] = {
    "image": lambda frame: frame.image,
    "symbol": lambda frame: frame.function,
    "inlined": lambda frame: frame.function,
    "line": lambda frame: f"{frame.file}:{frame.line}" if frame.file else UNKNOWN_LINE,
    "address": lambda frame: f"{frame.address:#x}",
}


def detail_for(names: Iterable[str], least: Detail = Detail.IMAGE) -> Detail:
    return max([least, *(FRAME_DIMENSIONS.get(name, least) for name in names)])


def trees_by(
    profile: Profile, names: list[str], series: list[Series], naming: Naming
) -> Iterator[tuple[dict[str, object], CallTree]]:
    """A tree for each event and each combination of the dimensions that a whole stack shares."""
    shared = [name for name in names if name not in FRAME_DIMENSIONS]
    getters = [getter for name in shared if (getter := DIMENSIONS[name].of)]
    parts: dict[str, dict[Values, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for one in series:
        parts[one.key.event][tuple([getter(one) for getter in getters])].append(one)
    for event, by_values in parts.items():
        with_stacks = has_stacks(one for one in profile.series if one.key.event == event)
        for values, part in by_values.items():
            tree = CallTree(profile, event, naming, with_stacks=with_stacks)
            tree.add(part)
            yield dict(zip(shared, values, strict=True)), tree
