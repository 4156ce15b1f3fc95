"""Puts binaries and debug files into an archive, and removes those that are superseded."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence

from opanalysis.load import archive_files
from opanalysis.symbols.files.candidate import Candidate, Content, Unusable
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import access, kept, layout, samplefile
from opcore.store.folder import Folder
from opcore.store.layout import ARCHIVE_FILES
from opcore.symboltable import SymbolTable


def copy_into(root: str, path: str) -> None:
    """Copy a file into the archive. Equal content is stored once, under its first name."""
    folder = os.path.join(root, ARCHIVE_FILES, archive_files.digest_of(path))
    if not os.path.exists(folder):
        os.makedirs(folder)
        shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))


def copy_of(root: str, path: str) -> str | None:
    """Return the path of the archive's own copy of a file, if it has one."""
    folder = os.path.join(root, ARCHIVE_FILES, archive_files.digest_of(path))
    return os.path.join(folder, os.listdir(folder)[0]) if os.path.isdir(folder) else None


def remove_superseded(root: str, added: Sequence[str]) -> None:
    """Remove the earlier debug files of the added ones' builds, which may have been damaged."""
    new = [file for file in map(_with_dwarf, added) if file and file.build_id]
    fresh = set(map(archive_files.digest_of, added))
    for path, digest in archive_files.list_files(root):
        file = None if digest in fresh else _with_dwarf(path)
        if file is None or Content.CODE in file.contents:
            continue
        successors = [one for one in new if one.build_id == file.build_id]
        if successors and not _serves_another_build(root, file, successors):
            os.unlink(path)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))


def _serves_another_build(root: str, file: Candidate, successors: list[Candidate]) -> bool:
    """Return whether a kept symbol table matches the file better than any of its successors.

    Different builds can share a build ID.
    """
    tables = []
    with access.open_for_reading(root) as store:
        for digest in {
            image.symbols for image in _images_in(store) if image.build == file.build_id
        }:
            with contextlib.suppress(StoreError, ValueError):
                tables.append(SymbolTable.from_bytes(kept.load(store, digest or "")))
    return any(
        _match_strength(file, table) > max(_match_strength(one, table) for one in successors)
        for table in tables
    )


def _images_in(store: Folder) -> Iterator[Image]:
    for session_name in layout.session_names(store):
        with layout.open_session(store, session_name) as session:
            for _, part in layout.session_parts(session):
                for _, folder, name in layout.sample_files(part):
                    with contextlib.suppress(StoreError), layout.reading(folder, name) as reader:
                        for header in reader.headers():
                            yield from samplefile.images_at(reader, header)


def _match_strength(file: Candidate, table: SymbolTable) -> int:
    """Return 0 for a file that is refused, 1 for one that is accepted, and 2 for a proven one."""
    from opanalysis.symbols.files.matching import match

    try:
        return 1 + match(file, table, Content.DWARF)
    except Unusable:
        return 0


def _with_dwarf(path: str) -> Candidate | None:
    try:
        file = Candidate(path, path)
    except Unusable:
        return None
    return file if Content.DWARF in file.contents else None
