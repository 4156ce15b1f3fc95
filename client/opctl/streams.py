"""Standard streams that are closed, or whose reader has gone, as under cron or before `head`."""

import os
import sys


def open_missing() -> None:
    """Or a socket would get the number of one, and with it whatever is printed."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            discard(descriptor)
            mode = "w" if descriptor else "r"
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


def discard(descriptor: int) -> None:
    """From now on. That includes what is buffered, which Python would try again at its exit."""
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
    """Around the output of a command whose exit status is a verdict, which must not be lost."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, BrokenPipeError):
            discard(1)
        return isinstance(error, BrokenPipeError)
