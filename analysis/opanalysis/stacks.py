"""What a profile holds in the way of stacks, before anything is named."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from opanalysis.series import Series
from opcore.errors import OpctlError
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import ARC, WHOLE

if TYPE_CHECKING:
    from opanalysis.profile import Profile

CALLGRAPH_CURE = (
    "sample with --callgraph dwarf, or with --callgraph fp if the code has frame pointers, "
    "as in `opctl record --callgraph dwarf -- CMD`"
)


def events_of(profile: Profile) -> list[str]:
    """Those that have samples, in the order of a report."""
    return [event["name"] for event in profile.event_totals() if event["samples"]]


def _roots(series: Iterable[Series]) -> Iterator[int]:
    for one in series:
        if one.histogram.stacks:
            yield from one.histogram.stacks.samples_by_root()


def has_stacks(series: Iterable[Series]) -> bool:
    """Imported arcs are not stacks."""
    return any(root != ARC for root in _roots(series))


def has_arcs(series: Iterable[Series]) -> bool:
    return ARC in _roots(series)


def require_stacks(profile: Profile, source: str = "", *, or_arcs: bool = False) -> None:
    """`source` is what to call the profile, where there are two. An empty one passes."""
    if not profile.series or has_stacks(profile.series):
        return
    samples = f"the samples of {source}" if source else "these samples"
    if not has_arcs(profile.series):
        raise OpctlError(f"{samples} were recorded without call stacks", hint=CALLGRAPH_CURE)
    if not or_arcs:
        raise OpctlError(
            f"{samples} have imported pairs of caller and callee, which make no whole stacks, "
            "so there is no inclusive cost and no tree",
            hint="use `opctl report --calls SYMBOL` or `opctl export --format gmon`; "
            f"or {CALLGRAPH_CURE}",
        )


def completeness(profile: Profile) -> list[dict[str, Any]]:
    """For each event that has stacks, how many of its samples lack a whole one."""
    by_root: dict[str, Counter[int]] = defaultdict(Counter)
    for series in profile.series:
        if series.histogram.stacks:
            by_root[series.key.event].update(series.histogram.stacks.samples_by_root())
    found = []
    for event in profile.event_totals() if by_root else ():
        roots = by_root[event["name"]]
        if roots.keys() - {ARC}:
            truncated = max(event["samples"] - roots[WHOLE], 0)
            found.append(
                {
                    "event": event["name"],
                    "samples": event["samples"],
                    "truncated": truncated,
                    "truncated_percent": 100 * truncated / (event["samples"] or 1),
                }
            )
    return found


def passing_through(series: Iterable[Series], is_wanted: Callable[[str], bool]) -> Iterator[Series]:
    """The part of each series that was taken in, or under a call from, an image at such a path."""
    for one in series:
        stacks = one.histogram.stacks
        if is_wanted(one.image.path):
            yield one
        elif stacks and (kept := stacks.through(lambda image: is_wanted(image.path))):
            histogram = Histogram(kept.innermost())
            histogram.stacks = kept
            offsets = (item[0] for item in histogram.items())
            names = {offset: one.names[offset] for offset in offsets if offset in one.names}
            yield one._replace(histogram=histogram, names=names)


def referenced_images(series: Iterable[Series]) -> list[tuple[str, Image]]:
    """Each sampled image, and each that stacks pass through, with its store."""
    cited: dict[tuple[str, Image], None] = {}
    for one in series:
        cited[one.store, one.image] = None
        if one.histogram.stacks:
            for image in one.histogram.stacks.images:
                cited[one.store, image] = None
    return list(cited)
