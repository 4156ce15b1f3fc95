"""Finds which offsets of each image a profile refers to, so that each is named only once."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING

from opanalysis.series import Series
from opanalysis.stacks import trees_of
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import Stacks

if TYPE_CHECKING:
    from opanalysis.aggregate.openmp.regions import Regions


class SampledCode:
    """`stores` has a store that holds the kept files of each image.

    The frames that stacks gain from OpenMP `regions` count as if they were stored.
    """

    def __init__(self, series: Iterable[Series], regions: "Regions | None" = None) -> None:
        self.stores: dict[Image, str] = {}
        self._series: dict[Image, list[Series]] = defaultdict(list)
        for one in series:
            self._series[one.image].append(one)
        for image, listed in self._series.items():
            self.stores[image] = listed[0].store
        self._stacks = list(trees_of(itertools.chain(*self._series.values())))
        for store, stacks in self._stacks:
            for image in stacks.images:
                self.stores.setdefault(image, store)
        self._gained = regions.frames() if regions else set()
        for code, _ in self._gained:
            assert regions
            image = code.image if isinstance(code, SymbolicFunction) else code
            self.stores.setdefault(image, regions.stores.get(image, ""))
        self._builds: dict[str, list[Image]] = defaultdict(list)
        for image in self.stores:
            self._builds[image.path].append(image)

    def builds_of(self, path: str) -> list[Image]:
        return self._builds[path]

    def own_offsets(self, image: Image) -> list[int]:
        """Return the offsets that were sampled, in order, perhaps also by other ranks."""
        merged, listed = Histogram(), self._series.get(image, ())
        for one in listed:
            if not one.histogram.shared:
                merged.add(one.histogram, with_stacks=False)
        for _, tree in trees_of(one for one in listed if one.histogram.shared):
            merged.add(Histogram(tree.innermost()))
        return list(map(itemgetter(0), merged.items()))

    def stack_offsets(self, image: Image) -> set[int]:
        """Return the offsets of the image's frames in all stacks."""
        return self._in_stacks.get(image, set())

    def symbolic_functions(self, image: Image) -> list[SymbolicFunction]:
        return self._symbolic_functions.get(image, [])

    @cached_property
    def _symbolic_functions(self) -> dict[Image, list[SymbolicFunction]]:
        found = defaultdict(list)
        for code in self._in_stacks:
            if isinstance(code, SymbolicFunction):
                found[code.image].append(code)
        return found

    @cached_property
    def _in_stacks(self) -> dict[Image | SymbolicFunction, set[int]]:
        offsets: defaultdict[Image | SymbolicFunction, set[int]] = defaultdict(set)
        for entry, offset in (*self._gained, *Stacks.frames_of(map(itemgetter(1), self._stacks))):
            offsets[entry].add(offset)
        return offsets
