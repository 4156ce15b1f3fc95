"""What every kind of input shares: it is converted into a scratch store, which is then adopted."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from opanalysis.series import Series
from opcore.model.images import Image
from opcore.store import blocks, journal, layout, samplefile
from opcore.store.entries import (
    Close,
    Flush,
    Off,
    On,
)
from opcore.store.folder import Folder
from opcore.store.merging import Merger


@dataclass(frozen=True)
class Options:
    """`root` stands for / of the machine that was profiled."""

    root: str | None = None
    from_session: str | None = None
    separate: str | None = None
    has_limits: bool = True


@dataclass
class Converted:
    """`fingerprint` is equal for the same data, wherever it lies. `warnings` are for the user."""

    kind: str
    fingerprint: str
    warnings: list[str] = field(default_factory=list)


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
    files: dict[tuple[int | None, Image], dict[tuple[int, int], Merger]]
    files = defaultdict(lambda: defaultdict(Merger))
    stored = 0
    for one in series:
        stored += one.histogram.samples
        merger = files[one.owner, one.image][one.start_ns, one.duration_ns]
        merger.add(one.key, one.histogram, dict(one.names))
    entries = [
        On(time_ns=start_ns, **facts),
        Flush(time_ns=end_ns, counters={**(counters or {}), "stored": stored}),
        Off(time_ns=end_ns),
        Close(time_ns=end_ns),
    ]
    with layout.open_session(scratch, layout.CURRENT, create=True) as session:
        for (owner, image), slices in files.items():
            pieces = [samplefile.encode_start(image, 1)]
            for when in sorted(slices):
                pieces += slices[when].blocks(1, *when)
            with session.folder(layout.owner_folder(owner), create=True) as folder:
                folder.replace(samplefile.file_name(image), pieces)
        encoded = (journal.encode_entry(entry, 1) for entry in entries)
        session.replace(journal.FILE_NAME, [blocks.preamble(journal.MAGIC), *encoded])
