"""What all converters share. Each writes a scratch store, which is then copied into place."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from opanalysis.series import Series
from opcore.store import layout
from opcore.store.builder import SessionBuilder
from opcore.store.entries import On
from opcore.store.folder import Folder


@dataclass(frozen=True)
class Options:
    """The options of `opctl import`. `root` stands for / of the machine that was profiled."""

    root: str | None = None
    from_session: str | None = None
    separate: str | None = None
    has_limits: bool = True


@dataclass
class Converted:
    """A conversion's outcome. `fingerprint` is equal for the same data, wherever it lies."""

    kind: str
    fingerprint: str
    warnings: list[str] = field(default_factory=list)


def session_folder(scratch: str) -> str:
    """Return where in the scratch store a converter writes its session."""
    return f"{scratch}/{layout.SAMPLES}/{layout.CURRENT}"


def open_scratch(scratch: str) -> Folder:
    return Folder(os.open(scratch, os.O_RDONLY | os.O_DIRECTORY), scratch)


def write_session(
    scratch: Folder,
    series: Iterable[Series],
    start_ns: int,
    end_ns: int,
    facts: dict[str, Any],
    counters: dict[str, int] | None = None,
) -> None:
    """Write the session `current` as one span, with `facts` in its `on` entry.

    Those must have `host` and `events`. `counters` tell of the samples that were not stored.
    """
    builder = SessionBuilder(session_folder(scratch.path))
    for one in series:
        when = one.start_ns, one.duration_ns
        builder.add(one.owner, one.image, *when, one.key, one.histogram, one.names)
    builder.finish_as_one_span(On(time_ns=start_ns, **facts), end_ns, counters)
