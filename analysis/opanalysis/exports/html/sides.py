"""One profile on a page, divided by location and by time."""

from typing import Any

from opanalysis.aggregate import CallTree, Detail, FrameTable
from opanalysis.dataset import Dataset
from opanalysis.dimensions import user_name
from opanalysis.exports.html.locations import Group, Locations
from opanalysis.hosts import abbreviate, in_order
from opanalysis.render.header import describe_accounting, describe_stores
from opanalysis.reports.timeline import divide
from opcore.text import describe_event

# A browser sums so many in about 20 ms, and they take about 10 MB of the file.
MOST_CELLS = 4_000_000
_PROBED_LOCATIONS = 8
_MILLISECOND_NS = 10**6


class Side:
    """The profile or its baseline. Its bars are as many as leave the page within MOST_CELLS."""

    def __init__(self, name: str, profile: Dataset, locations: Locations) -> None:
        self.name, self.profile = name, profile
        self._locations = locations
        self._tables: dict[bool, FrameTable] = {}
        self._timeline = divide(profile)
        finest = len(self._timeline.bars)
        if locations.are_several and profile.total > MOST_CELLS:
            while len(self._timeline.bars) > 1 and self._estimate_cells() > MOST_CELLS:
                self._timeline = divide(profile, len(self._timeline.bars) // 2)
        self._is_coarse = len(self._timeline.bars) < finest

    def groups(self, event: str) -> list[Group]:
        return self._locations.groups(self._timeline.bars, event)

    def table(self, *, inline: bool) -> FrameTable:
        if inline not in self._tables:
            detail = Detail.FUNCTION | Detail.NEXT_FUNCTION
            detail |= Detail.INLINED if inline else detail
            self._tables[inline] = FrameTable(self.profile, detail, callers=True)
        return self._tables[inline]

    def describe(self) -> dict[str, Any]:
        context, series = self.profile.context(), self.profile.series
        hosts = in_order({one.host for one in series if one.host})
        return {
            "name": self.name,
            "hosts": hosts,
            "hostSet": abbreviate(hosts),
            "selected": context["total"],
            "events": [describe_event(event) for event in context["events"]],
            "accounting": context["accounting"],
            "isMachineWide": context["accounting_scope"] == "machine",
            "owner": user_name(context["owner"]) if "owner" in context else None,
            "stores": describe_stores(context["stores"]),
            "reasons": describe_accounting(context),
            "completeness": context["stacks"],
            "bars": [_milliseconds(bar.start_ns, bar.end_ns) for bar in self._timeline.bars],
            "gaps": [_milliseconds(*gap) for gap in self._timeline.gaps],
            "isCoarse": self._is_coarse,
        }

    def _estimate_cells(self) -> float:
        """Count the cells of a few locations, and scale that by their share of the samples."""
        estimate = 0.0
        for event in self.profile.sampled_events():
            groups = self.groups(event)
            locations = sorted({group.location for group in groups})
            chosen = set(locations[:: len(locations) // _PROBED_LOCATIONS + 1])
            probed = [group for group in groups if group.location in chosen]
            tree = CallTree(self.table(inline=False), event)
            cells = sum(len({end[0] for end in tree.ends(group.series)}) for group in probed)
            estimate += cells * _samples_of(groups) / (_samples_of(probed) or 1)
        return estimate


def _samples_of(groups: list[Group]) -> int:
    return sum(one.histogram.samples for group in groups for one in group.series)


def _milliseconds(*times_ns: int) -> list[float]:
    return [time_ns / _MILLISECOND_NS for time_ns in times_ns]
