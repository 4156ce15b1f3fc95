"""The folder in which an archive holds binaries and debug files, as `files/SHA256/NAME`."""

import os
from collections.abc import Iterator

from opcore.store.layout import ARCHIVE_FILES


def digest_of(path: str) -> str:
    import hashlib  # It loads OpenSSL, which most reports do not need.

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(root: str) -> Iterator[tuple[str, str]]:
    """Yield the path of each file in an archive, and the digest under which it lies."""
    for parent, _, names in os.walk(os.path.join(root, ARCHIVE_FILES)):
        for name in names:
            yield os.path.join(parent, name), os.path.basename(parent)
