"""Caches files and folders, so that each is read once however many images ask."""

import os
from io import BufferedIOBase
from typing import IO, BinaryIO

from opanalysis.symbols.files.candidate import Candidate, Damaged, Unusable, open_regular
from opanalysis.symbols.files.places import stem_of
from opanalysis.symbols.files.scratch import Scratch

# Distributions compress modules and their debug files.
_PACKERS = (".xz", ".zst", ".gz")
_PACKED_MODULES = tuple(kind + suffix for kind in (".ko", ".debug") for suffix in _PACKERS)
_MAX_UNPACKED_BYTES = 4 * 1024**3


class Catalog:
    def __init__(self) -> None:
        self.scratch = Scratch()
        self._files: dict[str, Candidate | Unusable] = {}
        self._trees: dict[str, dict[str, list[str]]] = {}

    def examine(self, path: str) -> Candidate:
        """Return the file at a path, unpacked if it is a compressed module. Raises Unusable."""
        if path not in self._files:
            try:
                is_packed = path.endswith(_PACKED_MODULES)
                self._files[path] = Candidate(self._unpack(path) if is_packed else path, path)
            except Unusable as refusal:
                self._files[path] = type(refusal)(*refusal.args)
        if isinstance(found := self._files[path], Unusable):
            raise type(found)(*found.args)
        return found

    def from_bytes(self, content: bytes, name: str, origin: str) -> Candidate:
        """Write content to a temporary file, and return that. Raises Unusable."""
        try:
            with self.scratch.create(name) as file:
                file.write(content)
        except OSError as error:
            raise Unusable(f"it cannot be put in $TMPDIR: {error.strerror}") from error
        return Candidate(file.name, origin)

    def files_under(self, folder: str) -> dict[str, list[str]]:
        """Return the paths below a folder by their stem. Links to folders are not followed."""
        if folder not in self._trees:
            by_stem = self._trees[folder] = {}
            for parent, folders, names in os.walk(folder):
                folders[:] = sorted(name for name in folders if name != ".git")
                for path in sorted(os.path.join(parent, name) for name in names):
                    by_stem.setdefault(stem_of(path), []).append(path)
        return self._trees[folder]

    def _unpack(self, path: str) -> str:
        import lzma
        import zlib

        import zstandard

        from opcore.elf.compression import MAX_EXPANSION

        name, suffix = os.path.splitext(os.path.basename(path))
        with open_regular(path) as file, self.scratch.create(name) as plain:
            try:
                reader = _decompressor(file, suffix)
                limit = min(os.fstat(file.fileno()).st_size * MAX_EXPANSION, _MAX_UNPACKED_BYTES)
                while piece := reader.read(1 << 20):
                    if plain.tell() + len(piece) > limit:
                        plain.truncate(0)
                        raise Damaged("it unpacks to more than any module holds")
                    plain.write(piece)
            except (EOFError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
                raise Damaged(f"it cannot be decompressed: {error}") from error
        return plain.name


def _decompressor(file: BinaryIO, suffix: str) -> IO[bytes] | BufferedIOBase:
    import gzip
    import lzma

    import zstandard

    if suffix == ".zst":
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return lzma.LZMAFile(file) if suffix == ".xz" else gzip.GzipFile(fileobj=file)
