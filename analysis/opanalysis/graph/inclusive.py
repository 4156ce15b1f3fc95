"""Inclusive cost: the samples that have something anywhere in their stack, each counted once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from opanalysis.graph.grouping import FRAME_VALUES, Values, detail_for, trees_by
from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Frame, Naming
from opanalysis.series import Series
from opcore.model.images import Image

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

    def label_at(shared: dict[str, object], event: str, outer: int, number: int) -> _Label | None:
        frame, symbol = naming.frames[number], naming.frames[outer]
        if frame == TRUNCATED_FRAME or (passes and not passes(symbol.function)):
            return None
        values = tuple([_value(name, frame, symbol, shared) for name in names])
        return label_of(Image(frame.image, frame.build), event, values)

    for shared, tree in trees_by(profile, names, series, naming):
        totals = tree.frame_totals(partial(label_at, shared, tree.event))
        for label, (samples, events) in totals.items():
            if label is not None:
                sums[label][0] += samples
                sums[label][1] += events
    return sums


def _value(name: str, frame: Frame, symbol: Frame, shared: dict[str, object]) -> object:
    if name in shared:
        return shared[name]
    return FRAME_VALUES[name](symbol if name == "symbol" else frame)
