"""The side-by-side columns of a report: one for each event, CPU, process or thread."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opanalysis.profile import Dataset, Series
from opcore.errors import OpctlError
from opcore.model.images import KERNEL_IMAGE, VDSO_IMAGE, kind_of
from opcore.text import printable
from oprofile.reports.cells import file_label
from oprofile.reports.reading import is_unseparated, pooled
from oprofile.specification import EventName, period_of

# Each axis, by its word for --merge: what varies along it, and the line that describes a column.
_AXES = {
    "event": ("events", ""),
    "unitmask": ("unit masks", ""),
    "tgid": ("processes", "Processes with a thread group ID of {}"),
    "tid": ("threads", "Processes with a thread ID of {}"),
    "cpu": ("CPUs", "Samples on CPU {}"),
}


class Position(NamedTuple):
    """A column's value on each axis. None means merged or not recorded."""

    event: str
    unitmask: str | None
    tgid: int | None
    tid: int | None
    cpu: int | None


@dataclass
class Column:
    place: Position
    series: list[Series]

    @property
    def period(self) -> int:
        """The sampling period, or its mean where the kernel chose it."""
        if samples := sum(one.histogram.samples for one in self.series):
            return round(sum(one.histogram.events for one in self.series) / samples)
        return round(period_of(self.series[0]))


class Columns:
    """The columns of a profile. Only one axis may vary, unless it `takes_any`, as XML does."""

    def __init__(
        self,
        profile: Dataset,
        merge: Collection[str],
        *,
        takes_any: bool = False,
    ) -> None:
        self.profile = profile
        merged = {*_AXES, "lib"} if "all" in merge else set(merge)
        merged |= {"tid"} if "tgid" in merged else set()
        # JIT code and guests carry their pid even where nobody asked to keep processes apart.
        ordinary = [s for s in profile.series if not s.image.kind.is_per_process]
        if all(one.key.pid is None for one in ordinary):
            merged.add("tgid")
        names = {EventName.of(event) for event in {one.key.event for one in profile.series}}
        if len(names) == len({(name.event, name.rest) for name in names}):
            merged.discard("unitmask")  # Each event has one, which the heading can then tell.
        self.pools_libraries = "lib" in merged or is_unseparated(profile)
        kernels = (image for image in profile.coverage.images if image.path == KERNEL_IMAGE)
        self._kernel = "vmlinux" if any(image.build for image in kernels) else "no-vmlinux"
        by_position = defaultdict(list)
        for one in profile.series:
            by_position[_position_of(one, merged)].append(pooled(one) if "lib" in merged else one)
        order = sorted(by_position, key=lambda place: [(part is None, part or 0) for part in place])
        self.listed = [Column(place, by_position[place]) for place in order]
        self.axes = _varying(order)
        if len(self.axes) > 1 and not takes_any:
            what = " and ".join(_AXES[axis][0] for axis in self.axes)
            raise OpctlError(
                f"these samples differ in their {what}, and columns can show only one of those",
                hint=f"add --merge {','.join(self.axes[1:])}, or choose with a word such as "
                "event:NAME, cpu:N, tgid:N or tid:N",
            )

    def __len__(self) -> int:
        return len(self.listed)

    def label(self, path: str, *, is_long: bool) -> str:
        """Return the name of an image or application. Kernel code goes by its file's name."""
        if path == KERNEL_IMAGE:
            return self._kernel
        if not kind_of(path).is_file:
            return printable(path if path == VDSO_IMAGE else path[1:-1])
        return file_label(path, is_long=is_long)

    def numbered_series(self) -> Iterator[tuple[int, Series]]:
        return ((at, one) for at, column in enumerate(self.listed) for one in column.series)

    def events(self) -> list[Column]:
        """Return the columns that there would be if only events and unit masks were separate."""
        by_event: dict[Position, list[Series]] = defaultdict(list)
        for column in self.listed:
            by_event[column.place._replace(tgid=None, tid=None, cpu=None)] += column.series
        return [Column(*item) for item in by_event.items()]

    def titles(self) -> list[str]:
        if not self.axes or self.axes == ["event"]:
            return [f"{column.place.event}:{column.period}" for column in self.listed]
        return [f"{self.axes[0]}:{self._value(column)}" for column in self.listed]

    def machine(self) -> tuple[str, float]:
        """Return the machine's architecture, and its MHz or 0."""
        spans = self.profile.coverage.spans
        speeds = (event.get("cpu_mhz") for span in spans for event in span.on.events)
        mhz = next((speed for speed in speeds if isinstance(speed, float)), 0.0)
        return str(spans[-1].on.machine or "unknown") if spans else "unknown", mhz

    def heading(self) -> list[str]:
        machine, mhz = self.machine()
        lines = [f"CPU: {machine}, speed {mhz:g} MHz (estimated)"]
        for column in self.events():
            event, mask = column.place.event, column.place.unitmask
            number = f"{int(mask):#04x}" if mask and mask.isdecimal() else mask or "0x00"
            meaning = "merged" if mask is None else "No unit mask" if mask == "0" else mask
            lines.append(
                f"Counted {event} events ({EventName.of(event).event}) "
                f"with a unit mask of {number} ({meaning}) count {column.period}"
            )
        if self.axes and (sentence := _AXES[self.axes[0]][1]):
            lines += [sentence.format(self._value(column)) for column in self.listed]
        return list(map(printable, lines))

    def _value(self, column: Column) -> object:
        value = getattr(column.place, self.axes[0])
        return "all" if value is None else value


def _position_of(series: Series, merged: Collection[str]) -> Position:
    key, name = series.key, EventName.of(series.key.event)
    return Position(
        ":".join((name.event, *name.rest)),
        None if "unitmask" in merged else name.mask,
        None if "tgid" in merged else key.pid,
        None if "tid" in merged else key.thread,
        None if "cpu" in merged else key.cpu,
    )


def _varying(places: list[Position]) -> list[str]:
    axes = [axis for axis in _AXES if len({getattr(place, axis) for place in places}) > 1]
    # Each thread is in one process, and each event may have a mask of its own.
    if "tid" in axes and len({p.tid for p in places}) == len({(p.tgid, p.tid) for p in places}):
        axes = [axis for axis in axes if axis != "tgid"]
    if len({p.event for p in places}) == len({(p.event, p.unitmask) for p in places}):
        axes = [axis for axis in axes if axis != "unitmask"]
    return axes
