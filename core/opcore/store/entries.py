"""The entries of a session's journal. docs/format.md says what each field means."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin

_Plain = str | int | float | None


@dataclass_transform(kw_only_default=True)
class _Record:
    """Acts as a dataclass. That module takes a tenth of a short report's time to import."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


class Entry(_Record):
    """`unknown` holds the fields of a later opctl, so that a rewrite of the entry keeps them."""

    kind: ClassVar[str]
    time_ns: int = 0
    unknown: Mapping[str, Any] = MappingProxyType({})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and (self.time_ns, self.encode()) == (
            other.time_ns,
            other.encode(),
        )

    def encode(self) -> dict[str, Any]:
        """Return the stored map, which leaves out the optional fields that are not set."""
        values = ((name, getattr(self, name)) for name in _FIELD_TYPES.get(self.kind, ()))
        known = {name: value for name, value in values if value is not None}
        return {"entry": self.kind, **self.unknown, **known}

    def is_well_formed(self) -> bool:
        """Check the contents of lists and maps. Journals travel in archives, from anyone."""
        return True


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
        return all(isinstance(name, str) and isinstance(count, int) for name, count in pairs)


class Tombstone(Entry):
    """An owner's slices that end by `before_ns` have expired, if flushed by `sequence`.

    The entry is what removes them, so the accounting is right however far the files lag behind.
    """

    kind = "expire"
    owner: int | None = None
    before_ns: int
    sequence: int
    samples: int

    def removes(self, end_ns: int, sequence: int) -> bool:
        return end_ns <= self.before_ns and sequence <= self.sequence


class CountedTotals(Entry):
    """The totals of counting mode, when it ends."""

    kind = "counts"
    rows: list[dict[str, Any]]


class Import(Entry):
    """The first entry of an imported session. `profiler` is stored under the key `kind`."""

    kind = "import"
    profiler: str | None = None
    path: bytes | None = None
    fingerprint: str | None = None
    version: str | None = None

    def encode(self) -> dict[str, Any]:
        content = super().encode()
        return {"kind" if name == "profiler" else name: value for name, value in content.items()}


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


def _field_types(entry_type: type[Entry]) -> dict[str, tuple[Any, ...]]:
    """Return the classes that each stored field may have, from its annotation."""
    found = {}
    for name, annotation in entry_type.__annotations__.items():
        is_optional = getattr(entry_type, name, ...) is None
        choices = get_args(annotation) if is_optional else [annotation]
        found[name] = tuple(get_origin(choice) or choice for choice in choices)
    return found


_BY_KIND: dict[str, type[Entry]] = {
    entry.kind: entry
    for entry in (Open, On, Off, Flush, Tombstone, CountedTotals, Import, Unsampled, Close)
}
_FIELD_TYPES = {kind: _field_types(entry) for kind, entry in _BY_KIND.items()}


def decode(content: Mapping[str, Any], time_ns: int = 0) -> Entry:
    """Return the entry that a stored map holds. Raises ValueError."""
    unknown = dict(content)
    entry_type = _BY_KIND.get(str(unknown.get("entry")))
    if entry_type is None:
        return UnknownEntry(time_ns=time_ns, unknown=unknown)
    del unknown["entry"]
    if entry_type is Import:
        unknown["profiler"] = unknown.pop("kind", None)
    known = {}
    for name, types in _FIELD_TYPES[entry_type.kind].items():
        known[name] = unknown.pop(name, None)
        if not isinstance(known[name], types):
            raise ValueError(f"malformed {name}")
    entry = entry_type(time_ns=time_ns, unknown=unknown, **known)
    if not entry.is_well_formed():
        raise ValueError(f"malformed `{entry.kind}` entry")
    return entry


def _is_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and isinstance(event.get("name"), str)
        and all(isinstance(event.get(rate), int | float | None) for rate in ("frequency", "period"))
    )
