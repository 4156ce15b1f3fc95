"""Inclusive cost: the samples that have something anywhere in their stack, each counted once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

from opanalysis.graph.grouping import FRAME_VALUES, Values, detail_for, trees_by
from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Frame, Naming
from opanalysis.graph.tree import CallTree
from opanalysis.series import Series
from opcore.store.samplefile import Image

if TYPE_CHECKING:
    from opanalysis.profile import Profile, SymbolTest

_Label = TypeVar("_Label", bound=Hashable)


def inclusive_counts(
    profile: Profile,
    names: list[str],
    series: list[Series],
    passes: SymbolTest | None,
    label_of: Callable[[Image, str, Values], _Label],
) -> dict[_Label, list[int]]:
    """Samples and events by the label of an image, an event and a value for each dimension.

    These sums cannot be merged afterwards, since one stack may be in several of them. So the
    caller says beforehand, with `label_of`, which frames it takes for the same.
    """
    detail = detail_for(names, Detail.FUNCTION if passes else Detail.IMAGE)
    naming = Naming(profile, detail, inline="inlined" in names or "line" in names)
    sums: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])
    for shared, tree in trees_by(profile, names, series, naming):
        places = _places(tree)
        labels: dict[tuple[int, int], _Label | None] = dict.fromkeys(places)
        for place in labels:
            frame, symbol = tree.frames[place[0]], tree.frames[place[1]]
            if frame != TRUNCATED_FRAME and (not passes or passes(symbol.function)):
                values = tuple([_value(name, frame, symbol, shared) for name in names])
                labels[place] = label_of(Image(frame.image, frame.build), tree.event, values)
        for label, (samples, events) in tree.totals([labels[p] for p in places]).items():
            if label is not None:
                sums[label][0] += samples
                sums[label][1] += events
    return sums


def _places(tree: CallTree) -> list[tuple[int, int]]:
    """For each node, the numbers of its frame and of the frame that it is inlined into, if any."""
    is_inlined = [frame.inlined for frame in tree.frames]
    places: list[tuple[int, int]] = []
    for parent, number in zip(tree.parents, tree.frame_numbers, strict=True):
        places.append((number, places[parent][1] if is_inlined[number] else number))
    return places


def _value(name: str, frame: Frame, symbol: Frame, shared: dict[str, object]) -> object:
    if name in shared:
        return shared[name]
    return FRAME_VALUES[name](symbol if name == "symbol" else frame)
