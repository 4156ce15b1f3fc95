"""The helper process that calls libdw, which damaged DWARF can crash or send into a loop."""

import contextlib
import resource
import signal
import sys
from ctypes import CDLL
from typing import Any

from opanalysis.symbols.dwarf import libdw as dw
from opanalysis.symbols.dwarf.file import DwarfFile
from opcore.helper import serve

_MAX_OPEN_FILES = 4
# Mapped files do not count, so this bounds only what a runaway allocates.
_MAX_HEAP_BYTES = 4 * 1024**3

# The path of a file and of its dwz supplement, and whether the file is relocatable.
_Source = tuple[bytes, bytes | None, bool]


class _Worker:
    def __init__(self, libdw: CDLL) -> None:
        self._libdw = libdw
        self._files: dict[_Source, DwarfFile] = {}

    def answer(
        self, source: _Source, section: int | None, address: int, question: str
    ) -> dict[str, Any]:
        """Answer "line" or "frames" about the address, or "key" or "sources" about its unit."""
        try:
            file = self._file(source)
        except (dw.DwarfError, OSError) as error:
            return {"error": str(error), "is_fatal": True}
        try:
            if section is not None:
                address += file.section_address(section)
            if (unit := file.unit_at(address)) is None:
                return {}
            if question == "key":
                return {"key": unit.key}
            if question == "sources":
                return {"sources": unit.sources()}
            if question == "line":
                return {"frames": [unit.line(address)]}
            return {
                "frames": unit.frames(address),
                "lacks_split_unit": unit.root is None,
                "split_file": unit.unproven_split_file,
            }
        except dw.DwarfError as error:
            return {"error": str(error), "is_fatal": False}

    def _file(self, source: _Source) -> DwarfFile:
        file = self._files.pop(source, None) or DwarfFile(self._libdw, *source)
        self._files[source] = file
        if len(self._files) > _MAX_OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        return file


def main(library: str, timeout_seconds: int) -> None:
    for limit, value in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MAX_HEAP_BYTES)):
        with contextlib.suppress(ValueError):  # It is lower already.
            resource.setrlimit(limit, (value, value))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    try:
        worker = _Worker(dw.load(library))
    except (OSError, AttributeError) as error:
        failure = {"load_error": str(error)}
        serve(lambda _: failure)
        return

    def answer(query: list[Any]) -> dict[str, Any]:
        path, supplement, is_relocatable, *question = query
        # The alarm ends a loop in libdw even if the report that asked has been killed.
        signal.alarm(timeout_seconds)
        found = worker.answer((path, supplement, is_relocatable), *question)
        signal.alarm(0)
        return found

    serve(answer)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
