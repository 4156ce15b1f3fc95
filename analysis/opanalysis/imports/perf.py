"""Has a private opctld process replay a perf.data file, since nothing may import the drain."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
from collections.abc import Iterator

import msgpack

from opanalysis.imports.conversion import Converted, Options
from opanalysis.imports.kinds import PERF_MAGICS, STANDARD_INPUT
from opcore.errors import OpctlError, UsageError, error_from_code
from opcore.launching import python_command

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
    request = {
        "path": readable,
        "is_spooled": readable == spool,
        "has_limits": options.has_limits,
        "label": label,
        "scratch": scratch,
        "separate": separate,
        "root": options.root,
        "cache": os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug"),
    }
    done = subprocess.run(
        python_command("opcollect.perfdata"),
        input=msgpack.packb(request, unicode_errors="surrogateescape"),
        capture_output=True,
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OpctlError(
            f"cannot import {label}: {last_words or f'signal {-done.returncode} ended the work'}",
            hint="`opctl doctor` checks the installation; if that is sound, report this",
        )
    reply = msgpack.unpackb(done.stdout, unicode_errors="surrogateescape")
    if "error" in reply:
        raise error_from_code(*reply["error"])
    return Converted("perf", reply["fingerprint"], reply["warnings"])


def _readable_twice(path: str, label: str, spool: str) -> str:
    """A path that means the same to another process. What comes through a pipe is set down."""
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
    """The first Ctrl-C is how one ends the `perf record` at the other end of the pipe."""
    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, before))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
