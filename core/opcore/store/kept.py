"""What was kept of binaries: zstd files in `images/`, each named by its own SHA-256."""

import os
import re
from collections.abc import Callable, Iterable

import zstandard

from opcore.digest import sha256_hex
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.folder import Folder

SUFFIX = ".zst"
# The largest file that `--keep debug` copies. `record` does that at every run.
MAX_DEBUG_BYTES = 64 * 1024**2
_DIGEST = re.compile(r"[0-9a-f]{64}")
_MAX_BYTES = 1024**3


def compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=3).compress(data)


def store(root: Folder, pieces: Callable[[], Iterable[bytes]]) -> str:
    """Keep compressed content once, and return its name. `pieces` may be called twice."""
    name = sha256_hex(pieces())
    with root.folder(layout.IMAGES, create=True) as images:
        if not images.has(name + SUFFIX):
            images.replace(name + SUFFIX, pieces())
    return name


def store_unsynced(scratch: str, content: bytes) -> str:
    """Do the same in a private scratch store, which is synced as it is copied. Raises OSError."""
    name = sha256_hex([content])
    os.makedirs(f"{scratch}/{layout.IMAGES}", exist_ok=True)
    with open(f"{scratch}/{layout.IMAGES}/{name}{SUFFIX}", "wb") as file:
        file.write(content)
    return name


def load(root: Folder, digest: str) -> bytes:
    """Return a kept file's content, checked against its name and decompressed."""
    if not _DIGEST.fullmatch(digest):
        raise StoreError(f"{digest!r} is not the name of a kept file")
    with root.folder(layout.IMAGES) as images:
        data = images.read(digest + SUFFIX)
        path = f"{images.path}/{digest}{SUFFIX}"
    try:
        if sha256_hex([data]) == digest and (0 <= zstandard.frame_content_size(data) <= _MAX_BYTES):
            return zstandard.ZstdDecompressor().decompress(data)
    except zstandard.ZstdError:
        pass
    raise StoreError(
        f"{path} is damaged", hint="remove it; a daemon that is started after that keeps it anew"
    )
