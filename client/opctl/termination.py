"""Lets a command that has temporary files remove them when it is told to end."""

import signal
import sys


def unwind_on_signals() -> None:
    """Have SIGTERM and SIGHUP end the program as Ctrl-C does, unless they are ignored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
