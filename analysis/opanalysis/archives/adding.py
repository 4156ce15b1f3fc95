"""Adds binaries and debug files to an archive that exists.

A .tar.zst is replaced in one step, and keeps its mode and owner. In a folder, each file appears
whole. A symlink to the archive is followed.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence

from opanalysis.archives import files, staging
from opanalysis.archives.writing import top_folder_name
from opanalysis.load import archive_marker, tarball
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source, open_archive
from opanalysis.loading import read_dataset
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opcore import atomic
from opcore.errors import OpctlError, StoreError, cannot_write
from opcore.store.layout import ARCHIVE_FILES


def add_files(archive: str, paths: Sequence[str]) -> None:
    """Add the files, or none of them unless each belongs to the build of some image.

    The samples are not rewritten, so the archive's format stays as it is.
    """
    archive = os.path.realpath(archive)
    if not os.path.exists(archive):
        raise StoreError(
            f"there is no archive {archive} to add to",
            hint="to put a debug file into a new archive, give it with --debug-file",
        )
    with _locked(archive):
        source = open_archive(archive)
        _check(source, paths)
        if os.path.isdir(archive):
            _add_to_folder(archive, paths)
            files.remove_superseded(archive, paths)
        else:
            _repack(archive, source.path, paths)


def _check(source: Source, paths: Sequence[str]) -> None:
    """Check the files as --debug-file does, except that a damaged one is an error."""
    damage: list[str] = []
    try:
        symbolizer = Symbolizer(Search(debug_file=tuple(map(os.path.abspath, paths))), damage)
        read_dataset([source], [], Selection(), symbolizer, []).check_explicit_files()
        if damage:
            raise OpctlError(damage[0], hint="give a sound copy of the file")
    except OpctlError as error:
        raise type(error)(error.message.replace("--debug-file", "--add", 1), error.hint) from None


@contextlib.contextmanager
def _locked(archive: str) -> Iterator[None]:
    """Lock the archive, so that concurrent additions do not overwrite each other."""
    while True:
        descriptor = os.open(archive, os.O_RDONLY | os.O_NONBLOCK)
        try:
            with contextlib.suppress(OSError):  # Some network file systems have no such locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), os.stat(archive)):
                yield
                return
        finally:
            os.close(descriptor)


def _add_to_folder(archive: str, paths: Sequence[str]) -> None:
    target = os.path.join(archive, ARCHIVE_FILES)
    if os.path.islink(target):
        raise StoreError(f"{target} is a symlink", hint="remove it")
    with staging.temporary_folder(archive, archive) as temporary:
        for path in paths:
            files.copy_into(temporary, path)
        staged = os.path.join(temporary, ARCHIVE_FILES)
        marker = os.stat(os.path.join(archive, archive_marker.FILE_NAME))
        staging.set_mode_and_sync(staged, marker.st_mode & 0o666)
        if not os.path.exists(target):
            os.rename(staged, target)
            atomic.sync(archive)
            return
        for name in set(os.listdir(staged)) - set(os.listdir(target)):
            os.rename(os.path.join(staged, name), os.path.join(target, name))
        atomic.sync(target)


def _repack(archive: str, unpacked: str, paths: Sequence[str]) -> None:
    try:
        for path in paths:
            files.copy_into(unpacked, path)
        files.remove_superseded(unpacked, paths)
        with atomic.replacing(archive) as file:
            tarball.pack(unpacked, top_folder_name(archive), file)
    except OSError as error:
        raise cannot_write(archive, error) from error
