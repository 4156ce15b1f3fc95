"""What all converters share. Each writes a scratch store, which is then copied into place."""

import os
from dataclasses import dataclass, field

from opcore.store import layout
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
    """Open the scratch store, so that a converter can keep symbols in it."""
    return Folder(os.open(scratch, os.O_RDONLY | os.O_DIRECTORY), scratch)
