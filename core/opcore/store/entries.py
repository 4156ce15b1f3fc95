"""The entries of a session's journal. docs/reference/format.md says what each field means."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

from opcore.store.typed_map import TypedMap

_Plain = str | int | float | None


class Entry(TypedMap):
    """One entry. Its `time_ns` is stored in the header of its block."""

    kind: ClassVar[str]
    time_ns: int = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and (self.time_ns, self.encode()) == (
            other.time_ns,
            other.encode(),
        )

    def encode(self) -> dict[str, Any]:
        return {"entry": self.kind, **super().encode()}


class Open(Entry):
    """A writer begins."""

    kind = "open"
    version: str | None = None


class On(Entry):
    """Sampling begins with these settings."""

    kind = "on"
    host: str
    events: list[dict[str, Any]]
    filter: Mapping[str, list[Any]] = MappingProxyType({})
    boot: str | None = None
    kernel: str | None = None
    machine: str | None = None
    counted: list[str] | None = None
    separate: list[str] | None = None
    callgraph: str | None = None
    dependents: str | None = None
    keep: str | None = None
    vmlinux: bytes | None = None
    writer: str | None = None
    rank: int | None = None
    after_flush: int | None = None
    owner: int | None = None
    origin: int | None = None
    excerpt: bool | None = None

    def is_well_formed(self) -> bool:
        has_lists = all(isinstance(values, list) for values in self.filter.values())
        return has_lists and all(map(_is_event, self.events))

    def encode(self) -> dict[str, Any]:
        return super().encode() | {"filter": dict(self.filter)}

    def plain_events(self) -> list[dict[str, Any]]:
        """Return the events with only the keys that JSON can repeat, a later opctl's too."""
        return [
            {k: v for k, v in event.items() if isinstance(k, str) and isinstance(v, _Plain)}
            for event in self.events
        ]


class Off(Entry):
    """Sampling ends."""

    kind = "off"
    cause: str | None = None


class Flush(Entry):
    """Commits the blocks that have its sequence number."""

    kind = "flush"
    counters: dict[str, int]
    owners: dict[str, int] | None = None

    def is_well_formed(self) -> bool:
        pairs = (*self.counters.items(), *(self.owners or {}).items())
        are_counts = all(isinstance(name, str) and isinstance(count, int) for name, count in pairs)
        return are_counts and "owners" not in self.unknown


class Tombstone(Entry):
    """An owner's slices that end by `before_ns` have expired, if flushed by `sequence`.

    The entry is what removes them, so the accounting is right however far the files lag behind.
    """

    kind = "expire"
    owner: int | None = None
    before_ns: int
    sequence: int
    samples: int

    def is_well_formed(self) -> bool:
        return "owner" not in self.unknown  # Or it would remove the unknown owner's samples.

    def removes(self, end_ns: int, sequence: int) -> bool:
        return end_ns <= self.before_ns and sequence <= self.sequence


class CountedTotals(Entry):
    """The totals of counting mode, when it ends."""

    kind = "counts"
    rows: list[dict[str, Any]] | None = None


class Import(Entry):
    """The first entry of an imported session. `profiler` is stored under the key `kind`."""

    kind = "import"
    profiler: str | None = None
    path: bytes | None = None
    fingerprint: str | None = None
    version: str | None = None

    @classmethod
    def decode(cls, content: Mapping[str, Any], **unstored: Any) -> Self:
        return super().decode(_swap_kind_and_profiler(content), **unstored)

    def encode(self) -> dict[str, Any]:
        return _swap_kind_and_profiler(super().encode())


class Unsampled(Entry):
    """A recording's command ran on CPUs that had no rings."""

    kind = "unsampled"
    cpus: list[int]
    cpu_ns: int
    lacks_memory: bool | None = None

    def is_well_formed(self) -> bool:
        return all(isinstance(cpu, int) for cpu in self.cpus)


class Close(Entry):
    """The writer ended cleanly."""

    kind = "close"


class UnknownEntry(Entry):
    """An entry of a later opctl. All its fields, its kind too, are in `unknown`."""

    kind = ""


_BY_KIND: dict[str, type[Entry]] = {
    entry.kind: entry
    for entry in (Open, On, Off, Flush, Tombstone, CountedTotals, Import, Unsampled, Close)
}


def decode(content: Mapping[str, Any], time_ns: int = 0) -> Entry:
    """Return the entry that a stored map holds. Raises ValueError."""
    fields = dict(content)
    entry_type = _BY_KIND.get(str(fields.pop("entry", "")))
    if entry_type is None:
        return UnknownEntry(time_ns=time_ns, unknown=content)
    return entry_type.decode(fields, time_ns=time_ns)


def _swap_kind_and_profiler(content: Mapping[str, Any]) -> dict[str, Any]:
    swapped = {"kind": "profiler", "profiler": "kind"}
    return {swapped.get(name, name): value for name, value in content.items()}


def _is_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and isinstance(event.get("name"), str)
        and all(isinstance(event.get(rate), int | float | None) for rate in ("frequency", "period"))
    )
