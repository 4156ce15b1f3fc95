"""Puts the stacks of OpenMP's worker threads under the callers of their region.

The thread that enters a region also runs it, so its stacks show the callers. If it came by several
chains, the workers get only the innermost callers that all chains share, under [unknown callers].
Their samples are never divided by proportion, which would be a guess. Chains that differ only in
the line of a call are one chain, and the workers then count for that function but for none of its
lines. Ranks and processes have their own callers only where a report tells them apart.

This happens when a profile is read, and changes no total and no self cost.
"""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opanalysis.dataset import Dataset
from opanalysis.stacks import passes_openmp, referenced_images
from opcore.model.images import Image

if TYPE_CHECKING:
    from opanalysis.aggregate.openmp.regions import Regions

_NOTABLE_SHARE = 0.05

_regions: "WeakKeyDictionary[Dataset, Regions]" = WeakKeyDictionary()


def regions_of(dataset: Dataset) -> "Regions | None":
    """Return a profile's regions, or None if no stack passes through an OpenMP runtime."""
    if dataset not in _regions and any(map(passes_openmp, dataset.series)):
        from opanalysis.aggregate.openmp.regions import Regions  # Other profiles need not load it.

        series = dataset.read_all_threads() if dataset.read_all_threads else dataset.series
        passing = list(filter(passes_openmp, series))
        _regions[dataset] = Regions(passing, dataset.symbolizer, is_native=dataset.is_native)
    return _regions.get(dataset)


def warnings_on_workers(dataset: Dataset) -> list[str]:
    """Return a warning if so many workers lack their outer callers that inclusive costs are low."""
    regions = None if dataset.read_all_threads else regions_of(dataset)
    share = regions.samples_of_unknown_callers / (dataset.total or 1) if regions else 0
    text = (
        f"{share:.0%} of the samples are of OpenMP workers whose outer callers are not known, so "
        "those callers' inclusive cost is too low; --tree shows them under [unknown callers]"
    )
    return [text] * (share >= _NOTABLE_SHARE)


def shown_images(dataset: Dataset) -> set[Image]:
    """Return the images that reports may show. A worker's callers may be of another thread."""
    regions = regions_of(dataset) if dataset.read_all_threads else None
    own = {image for _, image in referenced_images(dataset.series)}
    return own.union(regions.stores) if regions else own
