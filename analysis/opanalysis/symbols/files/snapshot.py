"""The folder in which a session keeps one build's sources and its separate debug file."""

import contextlib
import json
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from opcore.digest import sha256_hex
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import layout
from opcore.store.folder import Folder

SOURCES = "sources"
MANIFEST = "build.json"
DEBUG_FILE = "debug"
MAX_SOURCE_BYTES = 64 * 1024**2

_KEY_LENGTH = 32
_MAX_MANIFEST_BYTES = 1024**2


def folder_name(image: Image) -> str:
    """Return a build's folder. The kept symbols count too, since builds may share a build ID."""
    return sha256_hex([f"{image.build} {image.symbols}".encode()])[:_KEY_LENGTH]


def copy_name(compiled_as: str) -> str:
    """Return the name of a source's copy, which has the same suffix, for editors."""
    suffix = os.path.splitext(compiled_as)[1][:16]
    return sha256_hex([os.fsencode(compiled_as)])[:_KEY_LENGTH] + suffix


def encode_manifest(built_by_ns: int, digests: dict[str, str]) -> bytes:
    """Encode build.json. `digests` has the SHA-256 of sources without a copy, by `copy_name`."""
    return json.dumps({"built_by_ns": built_by_ns, "sha256": digests}).encode()


class Snapshot:
    """Reads that folder. What is missing or unreadable counts as not kept."""

    def __init__(self, store: str, session: str, image: Image) -> None:
        self._store = store
        self._names = layout.SAMPLES, session, SOURCES, folder_name(image)
        self.path = os.path.join(store, *self._names)

    @property
    def built_by_ns(self) -> int | None:
        """The binary's file time when it was recorded or archived."""
        found = self._manifest.get("built_by_ns")
        return found if isinstance(found, int) else None

    def path_of(self, compiled_as: str) -> str:
        return os.path.join(self.path, copy_name(compiled_as))

    def source(self, compiled_as: str) -> bytes | None:
        return self._read(copy_name(compiled_as), MAX_SOURCE_BYTES)

    def digest(self, compiled_as: str) -> str | None:
        """Return the SHA-256 that an archive has in place of a source's copy."""
        return self._listed_digests().get(copy_name(compiled_as))

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of every source, by its `copy_name`."""
        digests = self._listed_digests()
        with contextlib.suppress(OSError, StoreError), self._opened() as folder:
            for name in folder.names():
                if name not in (MANIFEST, DEBUG_FILE) and not name.startswith("."):
                    digests[name] = sha256_hex([folder.read(name, MAX_SOURCE_BYTES)])
        return digests

    def _listed_digests(self) -> dict[str, str]:
        listed = self._manifest.get("sha256")
        pairs = listed.items() if isinstance(listed, dict) else ()
        return {name: digest for name, digest in pairs if isinstance(digest, str)}

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(
                found := json.loads(self._read(MANIFEST, _MAX_MANIFEST_BYTES) or ""), dict
            ):
                return found
        return {}

    def _read(self, name: str, limit: int) -> bytes | None:
        with contextlib.suppress(OSError, StoreError), self._opened() as folder:
            return folder.read(name, limit)
        return None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Folder]:
        """Open the folder. A link in another's store could lead to the reader's own files.

        So none is followed.
        """
        with contextlib.ExitStack() as stack:
            descriptor = os.open(self._store, os.O_RDONLY | os.O_DIRECTORY)
            folder = stack.enter_context(Folder(descriptor, self._store))
            for name in self._names:
                folder = stack.enter_context(folder.folder(name))
            yield folder
