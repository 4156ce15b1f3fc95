"""Standard streams that deliver all they are given, also when closed or read by nobody."""

from __future__ import annotations

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class WaitingFile(io.FileIO):
    """A file whose writes wait for room, even if another process has made it non-blocking."""

    def write(self, data: ReadableBuffer, /) -> int:
        while (written := super().write(data)) is None:
            import select

            select.select([], [self], [])
        return written


def open_standard() -> None:
    """Open the standard streams, so that a write either delivers every byte or raises.

    Under PYTHONUNBUFFERED, Python's own streams drop the rest of a write that a signal cut short.
    A buffer writes that rest, so these always have one, and flush each line instead.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            discard(descriptor)  # Or a socket would get its number, and whatever is printed.
            mode = "w" if descriptor else "r"
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))
        elif descriptor and (given := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            given.flush()
            stream = io.TextIOWrapper(
                io.BufferedWriter(WaitingFile(descriptor, "w", closefd=False)),
                given.encoding,
                given.errors,
                line_buffering=given.line_buffering or given.write_through,
            )
            setattr(sys, name, stream)


def finish_output() -> None:
    """Deliver the rest of standard output, or raise OSError."""
    with ReaderMayLeave():
        sys.stdout.flush()
    os.close(os.dup(1))  # NFS may report a full disk or quota only when a descriptor is closed.


def discard(descriptor: int) -> None:
    """Redirect a descriptor to /dev/null, with what is buffered and Python would retry at exit."""
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def tell(text: str) -> None:
    """Print to standard error. If that is broken, the work and the exit status still count."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard(2)


class ReaderMayLeave:
    """A context that ignores a broken pipe, so that the command's exit status is not lost."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, BrokenPipeError):
            discard(1)
        return isinstance(error, BrokenPipeError)
