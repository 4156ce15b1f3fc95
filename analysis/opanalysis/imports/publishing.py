"""Copies a converted session into a store, where it appears whole or not at all.

An import is always a session of its own. So it needs nothing of a daemon that holds the store,
and its spans, which lie in the past and on another host, never mix with those of a recording.
"""

import contextlib
import itertools
import os
import re
import time
from typing import NamedTuple

from opanalysis.imports.conversion import Converted, open_scratch
from opanalysis.imports.kinds import STANDARD_INPUT
from opcore import VERSION
from opcore.errors import StoreBusy, StoreError
from opcore.store import access, blocks, journal, layout, owned
from opcore.store.entries import Import
from opcore.store.folder import Folder, store_errors

_STAGING_FOLDER = ".importing"


class Published(NamedTuple):
    """The new session. `has_moved_current` says that the earlier `current` is now `previous`."""

    session: str
    samples: int
    has_moved_current: bool


def publish_session(
    scratch: str,
    session_dir: str,
    path: str,
    converted: Converted,
    session: str | None,
    *,
    is_forced: bool,
) -> Published:
    """Copy the scratch store's session, which was converted from `path`, into `session_dir`."""
    with contextlib.ExitStack() as stack:
        if not os.path.lexists(session_dir):
            stack.push(lambda failure, *_: _remove_if_unused(session_dir) if failure else None)
        try:
            root, is_alone = stack.enter_context(owned.own(session_dir)), True
        except StoreBusy:
            root, is_alone = stack.enter_context(owned.open_private(session_dir)), False
        stack.enter_context(owned.adding_sessions(root))
        if not is_forced:
            _refuse_duplicate(root, path, converted.fingerprint)
        name = _choose_name(root, session, path, is_alone=is_alone)
        moves_current = name in layout.session_names(root)
        source = stack.enter_context(open_scratch(scratch))
        samples = stack.enter_context(root.folder(layout.SAMPLES, create=True))
        samples.remove(_STAGING_FOLDER)  # What a killed import left.
        added: list[str] = []
        names_before = layout.session_names(root)
        try:
            with samples.folder(_STAGING_FOLDER, create=True) as staged:
                stored = _copy_session(source, staged, path, converted)
                _copy_kept_files(source, root, staged, added)
            if moves_current:
                owned.set_current_aside(root)
            samples.rename(_STAGING_FOLDER, name)
        except BaseException:
            # A daemon may refer to the same kept files by now, and it prunes unused ones itself.
            with contextlib.suppress(StoreError):
                if moves_current and samples.has(_STAGING_FOLDER):
                    _restore_current(root, samples, names_before)
                _undo(root, samples, added if is_alone else [])
            raise
    return Published(name, stored, moves_current)


def _refuse_duplicate(root: Folder, path: str, fingerprint: str) -> None:
    for name in layout.session_names(root):
        # The entry comes first in an import's journal, so months of flushes need not be read.
        with (
            contextlib.suppress(StoreError, ValueError),
            layout.open_session(root, name) as session,
            layout.reading(session, journal.FILE_NAME) as reader,
        ):
            header = next(reader.headers(), None)
            block = reader.block(header) if header else None
            entry = journal.decode_entry(block) if block else None
            if isinstance(entry, Import) and entry.fingerprint == fingerprint:
                break
    else:
        return
    label = "this data" if path == STANDARD_INPUT else path
    raise StoreError(
        f"{label} was already imported, as the session {name!r} of {root.path}",
        hint=f"read it with --session {name}, or give --force to import a second copy",
    )


def _choose_name(root: Folder, given: str | None, path: str, *, is_alone: bool) -> str:
    # Readers add up the sessions of one name over all of a store's hosts.
    elsewhere = _sessions_of_other_hosts(root)
    if given in (None, layout.CURRENT) and is_alone and layout.CURRENT not in elsewhere:
        return layout.CURRENT
    if given == layout.CURRENT:
        raise StoreBusy(
            f"a daemon is recording the session 'current' of {root.path}, or `opctl record` is",
            hint="give --session another name, or leave it out",
        )
    taken = {*layout.session_names(root), *elsewhere, layout.CURRENT}
    if given in taken:
        raise StoreError(f"the session {given} exists already", hint="choose another name")
    if given:
        return given
    words = re.findall(r"\w+", os.path.basename(os.path.abspath(path)), re.ASCII)
    label = ".".join(words)[:80] or "import"
    numbered = (f"{label}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([label], numbered) if name not in taken)


def _sessions_of_other_hosts(root: Folder) -> set[str]:
    names: set[str] = set()
    for directory in layout.host_directories(root.path):
        with access.open_for_reading(directory) as other:
            names.update(layout.session_names(other))
    return names


def _copy_session(source: Folder, staged: Folder, path: str, converted: Converted) -> int:
    """Copy the session with an `import` entry in front, and return its number of samples."""
    with layout.open_session(source, layout.CURRENT) as session:
        for owner, folder, name in layout.sample_files(session):
            with staged.folder(layout.owner_folder(owner), create=True) as target:
                target.replace(name, [folder.read(name)])
        written = session.read(journal.FILE_NAME)
    origin = Import(
        time_ns=time.time_ns(),
        profiler=converted.kind,
        path=os.fsencode(os.path.abspath(path) if os.path.exists(path) else path),
        fingerprint=converted.fingerprint,
        version=VERSION,
    )
    entry = journal.encode_entry(origin, 0)
    preamble, rest = written[: blocks.PREAMBLE_SIZE], written[blocks.PREAMBLE_SIZE :]
    staged.replace(journal.FILE_NAME, [preamble, entry, rest])
    return journal.Journal.parse(written, path).accounting()["stored"]


def _copy_kept_files(source: Folder, root: Folder, staged: Folder, added: list[str]) -> None:
    """Copy the kept files that the store lacks, and append their names to `added`.

    They are written in `staged` first, because a daemon removes temporary files in `images/`.
    """
    if not source.has(layout.IMAGES):
        return
    with source.folder(layout.IMAGES) as ours, root.folder(layout.IMAGES, create=True) as images:
        for name in ours.names():
            if not images.has(name):
                staged.replace(name, [ours.read(name)])
                added.append(name)
                with store_errors("write", f"{images.path}/{name}"):
                    os.rename(
                        name, name, src_dir_fd=staged.descriptor, dst_dir_fd=images.descriptor
                    )
        images.sync()


def _restore_current(root: Folder, samples: Folder, names_before: list[str]) -> None:
    """Undo as much of `set_current_aside` as was done."""
    if not samples.has(layout.CURRENT):
        samples.rename(owned.PREVIOUS, layout.CURRENT)
    for name in set(layout.session_names(root)) - set(names_before):
        samples.rename(name, owned.PREVIOUS)


def _undo(root: Folder, samples: Folder, added: list[str]) -> None:
    if samples.has(_STAGING_FOLDER):  # Otherwise it has its name, and only the last sync failed.
        samples.remove(_STAGING_FOLDER)
        for name in added:
            with root.folder(layout.IMAGES) as images:
                images.remove(name)


def _remove_if_unused(session_dir: str) -> None:
    """Remove a store with no sessions. An empty ./opctl_data would hide the service's store."""
    with contextlib.suppress(OSError, StoreError), owned.own(session_dir) as root:
        if not layout.session_names(root):
            for name in root.names():
                root.remove(name)
            os.rmdir(session_dir)
