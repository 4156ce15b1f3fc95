"""Finds the session directories that a reading command means."""

import glob
import os
from collections.abc import Sequence

from opcore.errors import StoreError
from opcore.locations import session_directory

RECORD_DIR = "opctl_data"

Path = str | os.PathLike[str]


def find_directories(given: Path | Sequence[Path] | None) -> list[str]:
    """Each once, with globs expanded. With none given, `record`'s directory comes before /var."""
    if given is None:
        is_local = not os.environ.get("OPCTL_SESSION_DIR") and os.path.isdir(RECORD_DIR)
        patterns = [session_directory(RECORD_DIR if is_local else None)]
    else:
        listed = [given] if isinstance(given, str | os.PathLike) else given
        patterns = [session_directory(path) for path in listed]
    found: dict[str, str] = {}
    for pattern in patterns:
        paths = [pattern]
        if glob.has_magic(pattern) and not os.path.exists(pattern):
            paths = sorted(filter(os.path.isdir, glob.glob(pattern)))
            if not paths:
                raise StoreError(f"no directory matches {pattern}", hint="check --session-dir")
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())
