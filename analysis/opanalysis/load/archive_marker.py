"""The file `archive.json`, which marks a directory as an archive and gives its format."""

import os

from opcore.errors import NewerFormat, StoreError
from opcore.store import access
from opcore.store.blocks import FORMAT_VERSION

FILE_NAME = "archive.json"
# Where the opctl archive lies in a tree that `oparchive` wrote.
OPARCHIVE_SUBDIR = "var/lib/oprofile"
NOT_AN_ARCHIVE_CURE = "give a folder or a .tar.zst that `opctl archive` wrote"
_MAX_BYTES = 64 * 1024


def encode() -> bytes:
    """Return the marker of a new archive, whose format is that of its sample files."""
    return b'{"format": %d}\n' % FORMAT_VERSION


def is_in(folder: str) -> bool:
    """Return whether the folder is an archive."""
    return os.path.isfile(os.path.join(folder, FILE_NAME))


def check(folder: str, archive: str) -> None:
    """Raise an error unless the folder is an archive of a known format.

    `archive` is the name to use in the message.
    """
    import json  # A report on a store does not need it, and so starts sooner.

    with access.open_for_reading(folder) as root:
        if not root.has(FILE_NAME):
            raise StoreError(f"{archive} is not an opctl archive", hint=NOT_AN_ARCHIVE_CURE)
        data = root.read(FILE_NAME, _MAX_BYTES)
    try:
        version = int(json.loads(data)["format"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise StoreError(f"{archive}: {FILE_NAME} is damaged", hint="copy it again") from None
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{archive} has format {version}, and this opctl reads formats up to {FORMAT_VERSION}",
            hint="upgrade opctl",
        )
