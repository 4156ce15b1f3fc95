"""Builds a new file or tree beside its destination, so that it appears whole or not at all.

Unlike `opcore.atomic`, this never replaces anything.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from opcore.atomic import TEMPORARY_PREFIX, sync
from opcore.errors import StoreError, cannot_write


@contextlib.contextmanager
def temporary_folder(output: str, folder: str) -> Iterator[str]:
    """Yield a private temporary folder in `folder`, which must be on `output`'s file system."""
    try:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder) as temporary:
            yield temporary
    except OSError as error:
        raise cannot_write(output, error) from error


def set_mode_and_sync(path: str, mode: int = 0o600) -> None:
    """Set the mode of a file or a whole tree, and sync it. Readable folders get `x` too."""
    if os.path.isdir(path):
        for name in os.listdir(path):
            set_mode_and_sync(os.path.join(path, name), mode)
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


def publish(staged: str, output: str) -> None:
    """Rename a synced file or tree to `output`, which must not exist."""
    refuse_existing(output)
    # rename() replaces what it finds, so claim the name first with a call that does not.
    if os.path.isdir(staged):
        os.mkdir(output, 0o700)
    else:
        os.close(os.open(output, os.O_CREAT | os.O_EXCL, 0o600))
    os.rename(staged, output)
    sync(os.path.dirname(output))
