"""Finds and reads the source files that debug data names."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opcore.errors import UsageError

_MAX_BYTES = 64 * 1024**2
_SOURCE_SUFFIXES = frozenset({
    "c", "h", "cc", "cp", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "tcc", "tpp", "ipp",
    "inl", "inc", "def", "i", "ii", "s", "asm", "cu", "cuh", "hip", "cl", "ispc", "m", "mm",
    "f", "for", "ftn", "fpp", "fypp", "f77", "f90", "f95", "f03", "f08", "f18",
    "rs", "go", "d", "zig", "swift", "nim", "adb", "ads", "pas", "hs", "ml", "jl", "chpl", "upc",
    "pyx", "pxd", "y", "yy", "l", "ll",
})  # fmt: skip


class SourceFile(NamedTuple):
    path: str
    modified_ns: int
    lines: list[str]

    def line(self, number: int) -> str | None:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else None


class SourceFiles:
    """Warns of a file that is missing, or that cannot be the one that was compiled."""

    def __init__(
        self, directories: Sequence[str], root: str | None, warn: Callable[[str], None]
    ) -> None:
        for directory in directories:
            if not os.path.isdir(directory):
                raise UsageError(
                    f"--source-dir {directory} is not a folder",
                    hint="give the folder that the sources are in now",
                )
        self._directories = directories
        self._root = root
        self._warn = warn
        self._found: dict[str, SourceFile | None] = {}
        self._doubted: set[str] = set()

    def open(self, compiled_as: str, last_line: int, built_by_ns: int) -> SourceFile | None:
        """The file that had at least `last_line` lines when the binary was built."""
        if compiled_as not in self._found:
            self._found[compiled_as] = self._find(compiled_as)
        file = self._found[compiled_as]
        if file and file.path not in self._doubted:
            if len(file.lines) < last_line:
                doubt = f"ends before line {last_line}, so it is not what was compiled"
            elif file.modified_ns > built_by_ns:
                doubt = "is newer than the binary, so its lines may have moved"
            else:
                return file
            self._doubted.add(file.path)
            self._warn(f"{file.path} {doubt}; give the sources of that build with --source-dir")
        return file

    def _find(self, compiled_as: str) -> SourceFile | None:
        refusals = []
        for path in self._candidates(compiled_as):
            try:
                return _read(path)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                refusals.append(f"cannot read the source {path}: {error.strerror}")
        if refusals:
            cause = refusals[0]
        elif all(map(_may_be_tried, self._named_by_binary(compiled_as))):
            cause = f"the source {compiled_as} is not there"
        else:
            cause = f"{compiled_as} is not named like a source, so it is not read from there"
        self._warn(f"{cause}; say where it is with --source-dir")
        return None

    def _candidates(self, compiled_as: str) -> Iterator[str]:
        """Under each folder, the longest tail of the path first."""
        parts = _parts(compiled_as)
        for skipped in range(len(parts)):
            for directory in self._directories:
                yield os.path.join(directory, *parts[skipped:])
        # Whoever built the binary chose this path, and could have named the reader's private key.
        yield from filter(_may_be_tried, self._named_by_binary(compiled_as))

    def _named_by_binary(self, compiled_as: str) -> list[str]:
        rooted = [os.path.join(self._root, *_parts(compiled_as))] if self._root else []
        return [*rooted, compiled_as]


def _parts(path: str) -> list[str]:
    return [part for part in os.path.normpath(path).split("/") if part not in ("", "..")]


def _may_be_tried(path: str) -> bool:
    real_path = os.path.realpath(path)
    if not os.path.isfile(real_path):
        return True  # It will be refused for that, in better words.
    return "/include/" in real_path or real_path.rpartition(".")[2].lower() in _SOURCE_SUFFIXES


def _read(path: str) -> SourceFile:
    # Debug data may name anything. Merely opening a device can have effects, and a FIFO blocks.
    _require_plain(os.stat(path))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = _require_plain(os.fstat(file.fileno()))
        text = file.read(status.st_size).decode("utf-8-sig", errors="surrogateescape")
    # Not splitlines(), which also breaks at form feeds, where compilers do not.
    lines = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
    return SourceFile(path, status.st_mtime_ns, lines if text else [])


def _require_plain(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    if status.st_size > _MAX_BYTES:
        raise OSError(0, f"it is larger than {_MAX_BYTES >> 20} MiB")
    return status
