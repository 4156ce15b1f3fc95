"""Builds output beside its destination, so that it appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from opcore.atomic import TEMPORARY_PREFIX, sync
from opcore.errors import StoreError, cannot_write


@contextlib.contextmanager
def drafting(output: str, folder: str) -> Iterator[str]:
    """A private scratch folder in `folder`, which must be on the file system of `output`."""
    try:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder) as draft:
            yield draft
    except OSError as error:
        raise cannot_write(output, error) from error


def seal(path: str, mode: int = 0o600) -> None:
    """Give a file, or every file of a tree, its mode, and sync it. Folders follow suit."""
    if os.path.isdir(path):
        for name in os.listdir(path):
            seal(os.path.join(path, name), mode)
        mode |= (mode & 0o444) >> 2
    with contextlib.suppress(PermissionError):  # FAT has no modes.
        os.chmod(path, mode)
    sync(path)


def refuse_existing(output: str) -> None:
    if os.path.lexists(output):
        raise StoreError(
            f"{output} exists already",
            hint="remove it or choose another -o; `opctl archive --add FILE` adds to an archive",
        )


def publish(draft: str, output: str) -> None:
    """Move a sealed draft to a name that nothing else has."""
    refuse_existing(output)
    # rename() replaces what it finds, so claim the name first with a call that does not.
    if os.path.isdir(draft):
        os.mkdir(output, 0o700)
    else:
        os.close(os.open(output, os.O_CREAT | os.O_EXCL, 0o600))
    os.rename(draft, output)
    sync(os.path.dirname(output))
