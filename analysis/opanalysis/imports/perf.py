"""Converts a perf.data file: opcollect replays it, and this writes the session."""

import contextlib
import os
import resource
import shutil
import signal
import stat
from collections.abc import Iterator, Mapping

import zstandard

from opanalysis.imports.conversion import Converted, Options, session_folder
from opanalysis.imports.kinds import PERF_MAGICS, STANDARD_INPUT
from opcollect.perfdata import conversion, limits
from opcollect.perfdata.sink import SessionFacts
from opcore.errors import OpctlError, UsageError
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.rlimits import soft_limit
from opcore.store import kept
from opcore.store.builder import SessionBuilder
from opcore.store.entries import On
from opcore.symboltable import SymbolTable

_SEPARATIONS = ("process", "thread", "cpu")


def convert(path: str, scratch: str, options: Options) -> Converted:
    separate = [word for word in (options.separate or "").split(",") if word not in ("", "none")]
    if unknown := [word for word in separate if word not in _SEPARATIONS]:
        raise UsageError(f"--separate: {unknown[0]!r} is not known", "give process, thread or cpu")
    if options.from_session:
        raise UsageError("--from-session: a perf.data file has no sessions", "leave it out")
    if options.root and not os.path.isdir(options.root):
        raise UsageError(f"--root: {options.root} is not a directory", "check the path")
    label = "standard input" if path == STANDARD_INPUT else path
    spool = f"{scratch}/perf.data"
    readable = _readable_twice(path, label, spool)
    request = conversion.Request(
        readable,
        label,
        separate,
        root=options.root,
        cache=os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug"),
        is_spooled=readable == spool,
        has_limits=options.has_limits,
    )
    try:
        with (
            soft_limit(resource.RLIMIT_NOFILE),  # `perf record --threads` leaves many files.
            limits.memory_capped(readable) if options.has_limits else contextlib.nullcontext(),
        ):
            outcome = write_session(request, scratch)
    except (OpctlError, ImportError):
        raise
    except Exception as error:  # The file may be anyone's, and hold what no check foresaw.
        raise OpctlError(
            f"cannot import {label}: {type(error).__name__}: {error}",
            hint="`opctl doctor` checks the installation; if that is sound, report this",
        ) from error
    return Converted("perf", outcome.fingerprint, outcome.warnings)


def write_session(request: conversion.Request, scratch: str) -> conversion.Outcome:
    """Replay a file into the session `current` of a scratch store."""
    return conversion.convert(request, _SessionWriter(scratch, request.separate))


class _SessionWriter:
    """The Sink of a conversion. perf records no uid, so the samples have no owner."""

    def __init__(self, scratch: str, separate: list[str]) -> None:
        self._scratch, self._separate = scratch, separate
        self._builder = SessionBuilder(session_folder(scratch))

    def keep_symbols(self, image: Image, symbols: SymbolTable) -> Image:
        # The kernel's table is large, and at the usual level would take a tenth of an import.
        content = zstandard.ZstdCompressor(level=-1).compress(symbols.to_bytes())
        return image._replace(symbols=kept.store_unsynced(self._scratch, content))

    def add(
        self,
        image: Image,
        start_ns: int,
        duration_ns: int,
        key: Key,
        histogram: Histogram,
        jit_names: Mapping[int, str] | None,
    ) -> None:
        self._builder.add(
            None, image, start_ns, duration_ns, key, histogram, jit_names, copies=False
        )

    def flush(self) -> None:
        self._builder.flush()

    def finish(self, facts: SessionFacts) -> None:
        on = On(
            time_ns=facts.start_ns,
            host=facts.host,
            kernel=facts.kernel,
            machine=facts.machine,
            events=facts.events,
            separate=self._separate,
            callgraph=facts.callgraph,
        )
        self._builder.finish_as_one_span(on, facts.end_ns, facts.counters)


def _readable_twice(path: str, label: str, spool: str) -> str:
    """Return a path at which the input can be read twice. A pipe is first copied to `spool`."""
    if path == STANDARD_INPUT and os.isatty(0):
        raise UsageError(
            "standard input is a terminal", "write: perf record -o - CMD | opctl import -"
        )
    source = "/dev/stdin" if path == STANDARD_INPUT else path
    if not stat.S_ISFIFO(os.stat(source).st_mode) and os.path.exists(os.path.realpath(source)):
        return os.path.realpath(source)
    try:
        with (
            open(
                0 if path == STANDARD_INPUT else path, "rb", closefd=path != STANDARD_INPUT
            ) as pipe,
            open(spool, "wb") as file,
            _outlasting_an_interrupt(),
        ):
            file.write(start := pipe.read(len(PERF_MAGICS[0])))
            if start in PERF_MAGICS:  # Anything else is refused, and need not be read to its end.
                shutil.copyfileobj(pipe, file)
    except OSError as error:
        raise OpctlError(
            f"cannot copy {label} to {spool}: {error.strerror}", "set TMPDIR to a place with room"
        ) from error
    if not os.path.getsize(spool):
        raise OpctlError(f"{label} is empty", "write: perf record -o - CMD | opctl import -")
    return spool


@contextlib.contextmanager
def _outlasting_an_interrupt() -> Iterator[None]:
    """Ignore the first Ctrl-C, which is meant for the `perf record` that writes to the pipe."""
    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, before))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
