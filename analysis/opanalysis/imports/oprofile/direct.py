"""Reads OProfile's sessions without an import, through a temporary store."""

import os
import re
import shutil
import tempfile
import weakref

from opanalysis.imports.conversion import session_folder
from opanalysis.imports.oprofile.converter import convert_session
from opanalysis.imports.oprofile.paths import Directory
from opanalysis.load.sources import Source
from opanalysis.symbols.search import Search
from opcore.store.layout import CURRENT, SAMPLES


def open_sessions(
    directory: Directory,
    sessions: list[str],
    search: Search,
    warnings: list[str],
    *,
    keeps_symbols: bool,
) -> tuple[Source, list[str]]:
    """Return a store that lasts as long as its Source, and the sessions' names in it."""
    scratch = tempfile.mkdtemp(prefix="opctl-oprofile-")
    source = Source(scratch, False)
    weakref.finalize(source, shutil.rmtree, scratch, ignore_errors=True)
    names: list[str] = []
    # Each is written as `current` and then renamed, so `current` itself must come last.
    for session in sorted(sessions, key=CURRENT.__eq__):
        converted = convert_session(
            directory, session, scratch, search, keeps_symbols=keeps_symbols
        )
        warnings += converted.warnings
        name = re.sub(r"[^\w+:@=.-]|^\W|\.(?=\.)", "_", session)[:90]
        names.append(f"{name}-{len(names)}" if name in names else name)
        os.rename(session_folder(scratch), f"{scratch}/{SAMPLES}/{names[-1]}")
    return source, names
