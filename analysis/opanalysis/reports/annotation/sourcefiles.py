"""Finds and reads the source files that debug data names.

A file compiled as /build/src/a.c is sought under each --source-dir as build/src/a.c, src/a.c and
a.c, then under --root, and then where it was.
"""

import os
import stat
from collections.abc import Callable, Iterator, Sequence

from opanalysis.reports.annotation.evidence import CURE, Evidence, SourceFile, Verdict
from opanalysis.symbols.files.snapshot import MAX_SOURCE_BYTES
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.errors import UsageError
from opcore.model.images import Image

__all__ = ["SourceFile", "SourceFiles", "candidates", "check_directories", "read_source"]

_SOURCE_SUFFIXES = frozenset({
    "c", "h", "cc", "cp", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "tcc", "tpp", "ipp",
    "inl", "inc", "def", "i", "ii", "s", "asm", "cu", "cuh", "hip", "cl", "ispc", "m", "mm",
    "f", "for", "ftn", "fpp", "fypp", "f77", "f90", "f95", "f03", "f08", "f18",
    "rs", "go", "d", "zig", "swift", "nim", "adb", "ads", "pas", "hs", "ml", "jl", "chpl", "upc",
    "pyx", "pxd", "y", "yy", "l", "ll",
})  # fmt: skip


class SourceFiles:
    """Opens only a file that is what was compiled, and warns of any other.

    `base_dirs` are the folders that the caller takes off the front of a path before it asks.
    """

    def __init__(
        self,
        symbolizer: Symbolizer,
        directories: Sequence[str],
        root: str | None,
        warn: Callable[[str], None],
        base_dirs: Sequence[str] = (),
    ) -> None:
        check_directories(directories)
        self._symbolizer = symbolizer
        self._directories = directories
        self._root = root
        self._warn = warn
        self._base_dirs = base_dirs
        self._builds: dict[Image, Evidence] = {}
        self._found: dict[str, SourceFile | None] = {}

    def add_code(self, store: str, image: Image, elf_address: int) -> None:
        """Name some code whose source will be asked for. Add all of it before the first `open`."""
        if image not in self._builds:
            self._builds[image] = Evidence(self._symbolizer, store, image)
        self._builds[image].elf_addresses.append(elf_address)

    def open(self, path: str, last_line: int, built_by_ns: int | None = None) -> SourceFile | None:
        """Return the file that every build with code from it was compiled from.

        It has at least `last_line` lines, and was there by `built_by_ns`.
        """
        if path not in self._found:
            self._found[path] = self._find(path, last_line, built_by_ns)
        file = self._found[path]
        return file if file and last_line <= len(file.lines) else None

    def _find(self, path: str, last_line: int, built_by_ns: int | None) -> SourceFile | None:
        names = [path, *(os.path.normpath(os.path.join(base, path)) for base in self._base_dirs)]
        builds = self._builds.values()
        users = [(build, name) for build in builds for name in names if build.names(name)]
        users = users or [(build, path) for build in builds]
        copies = [build.recorded_copy(name) for build, name in users]
        refusals: list[str] = []
        for file, is_given in self._files(path, copies, refusals):
            verdicts = []
            for (build, name), copy in zip(users, copies, strict=True):
                # What was recorded of this build has shown its age already.
                is_recorded = copy and copy.content == file.content
                dated = file._replace(modified_ns=0) if is_recorded else file
                verdicts.append(
                    build.judge(dated, name, is_given=is_given, built_by_ns=built_by_ns)
                )
            if len(file.lines) < last_line:
                cause = f"ends before line {last_line}, so it is not what was compiled"
                verdicts.insert(0, Verdict(False, f"{cause}; {CURE}"))
            if all(verdict.is_accepted for verdict in verdicts):
                for remark in {verdict.remark for verdict in verdicts} - {""}:
                    self._warn(f"{file.path} {remark}")
                return file
            remark = next(verdict.remark for verdict in verdicts if not verdict.is_accepted)
            if len({copy.content for copy in copies if copy}) > 1:
                remark = (
                    "differs between the profile's builds; choose one with --session or --since"
                )
            refusals.append(f"{file.path if file not in copies else path} {remark}")
        if not refusals:
            is_absent = all(map(_may_be_tried, _named_by_binary(path, self._root)))
            cause = f"{path} is not named like a source, so it is not read from there"
            cause = f"the source {path} is not there" if is_absent else cause
            refusals.append(f"{cause}; say where it is with --source-dir")
        self._warn(refusals[0])
        return None

    def _files(
        self, path: str, copies: list[SourceFile | None], refusals: list[str]
    ) -> Iterator[tuple[SourceFile, bool]]:
        """Yield what may be the source, and whether the user gave it. A recorded copy leads."""
        present = self._present_files(path, refusals)
        if recorded := next(filter(None, copies), None):
            present = iter(listed := list(present))
            # An unchanged file is shown under its own name.
            yield next(
                (one for one in listed if one[0].content == recorded.content), (recorded, False)
            )
        yield from present

    def _present_files(self, path: str, refusals: list[str]) -> Iterator[tuple[SourceFile, bool]]:
        # Whoever built the binary chose the path, and could have named the reader's private key.
        for candidate, is_given in candidates(path, self._directories, self._root, _may_be_tried):
            try:
                yield read_source(candidate), is_given
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                refusals.append(
                    f"cannot read the source {candidate}: {error.strerror}; "
                    "say where it is with --source-dir"
                )


def candidates(
    compiled_as: str,
    directories: Sequence[str],
    root: str | None,
    may_be_tried: Callable[[str], bool] = lambda _: True,
) -> Iterator[tuple[str, bool]]:
    """Yield the paths to try, and whether the user gave each. The longest tail comes first."""
    parts = _parts(compiled_as)
    for skipped in range(len(parts)):
        for directory in directories:
            yield os.path.join(directory, *parts[skipped:]), True
    for path in filter(may_be_tried, _named_by_binary(compiled_as, root)):
        yield path, path != compiled_as


def _named_by_binary(compiled_as: str, root: str | None) -> list[str]:
    rooted = [os.path.join(root, *_parts(compiled_as))] if root else []
    return [*rooted, compiled_as]


def check_directories(directories: Sequence[str]) -> None:
    for directory in directories:
        if not os.path.isdir(directory):
            raise UsageError(
                f"--source-dir {directory} is not a folder",
                hint="give the folder that the sources are in now",
            )


def _parts(path: str) -> list[str]:
    return [part for part in os.path.normpath(path).split("/") if part not in ("", "..")]


def _may_be_tried(path: str) -> bool:
    real_path = os.path.realpath(path)
    if not os.path.isfile(real_path):
        return True  # It will be refused for that, in better words.
    return "/include/" in real_path or real_path.rpartition(".")[2].lower() in _SOURCE_SUFFIXES


def read_source(path: str) -> SourceFile:
    # Debug data may name anything. Merely opening a device can have effects, and a FIFO blocks.
    _require_plain(os.stat(path))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = _require_plain(os.fstat(file.fileno()))
        return SourceFile.of(path, status.st_mtime_ns, file.read(status.st_size))


def _require_plain(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    if status.st_size > MAX_SOURCE_BYTES:
        raise OSError(0, f"it is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    return status
