"""The helper process that calls libdebuginfod.

The library takes its settings from the environment alone, and a call cannot be interrupted.
"""

import ctypes
import errno
import os
import re
import shutil
import signal
import sys
from ctypes import c_char_p, c_int, c_long, c_void_p
from typing import Any

from opcore.helper import serve
from opcore.syscalls import memfd_create

# By itself the library has no limit on a download, and waits 90 s three times for a silent server.
_DEFAULTS = {
    "DEBUGINFOD_TIMEOUT": 30,
    "DEBUGINFOD_MAXTIME": 900,
    "DEBUGINFOD_MAXSIZE": 16 * 1024**3,
    "DEBUGINFOD_RETRY_LIMIT": 0,
}
_PROGRESS = ctypes.CFUNCTYPE(c_int, c_void_p, c_long, c_long)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "debuginfod_begin": (c_void_p,),
    "debuginfod_end": (None, c_void_p),
    "debuginfod_find_debuginfo": (c_int, c_void_p, c_char_p, c_int, c_void_p),
    "debuginfod_find_executable": (c_int, c_void_p, c_char_p, c_int, c_void_p),
    "debuginfod_get_url": (c_char_p, c_void_p),
    "debuginfod_set_progressfn": (None, c_void_p, _PROGRESS),
    "debuginfod_set_verbose_fd": (None, c_void_p, c_int),
}


class _Watchdog:
    """Enforces the limits where the library does not, for the length of a `with` block.

    The library's timeout starts only once it has connected, and 0.192 does not call back before
    the first byte. So until then an alarm ends this process. It also trusts a declared size.
    """

    def __init__(self, library: ctypes.CDLL, parent: int) -> None:
        self.error = 0
        self._library = library
        self._parent = parent
        self._max_bytes = int(os.environ["DEBUGINFOD_MAXSIZE"])

    def __enter__(self) -> None:
        signal.alarm(min(max(int(os.environ["DEBUGINFOD_TIMEOUT"]), 0), 2**31 - 1))

    def __exit__(self, *_: object) -> None:
        signal.alarm(0)

    def check(self, client: int, received: int, _total: int) -> int:
        """Return nonzero to cancel. During a download, the library calls this every second."""
        if os.getppid() != self._parent:
            self.error = errno.ECANCELED
        elif self._library.debuginfod_get_url(client):  # It has one from the first byte on.
            signal.alarm(0)
            if 0 < self._max_bytes < received:
                self.error = errno.EFBIG
        return self.error


class _Worker:
    def __init__(self, name: str) -> None:
        """Load the library. Raises OSError if it is missing, and AttributeError if too old."""
        self._parent = os.getppid()
        self._library = ctypes.CDLL(name)
        for symbol, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(self._library, symbol)
            function.restype, function.argtypes = result, arguments

    def download(self, urls: str, folder: str, build_id: str, kind: str) -> dict[str, Any]:
        """Download to `folder`/`build_id`/`kind`. The answer's "error" is an errno, or 0."""
        os.environ.update(DEBUGINFOD_URLS=urls, DEBUGINFOD_CACHE_PATH=folder)
        library = self._library
        if not (client := library.debuginfod_begin()):
            return {"load_error": "debuginfod_begin failed, as it does in a build without curl"}
        watchdog = _Watchdog(library, self._parent)
        callback = _PROGRESS(watchdog.check)
        with open(memfd_create("log"), errors="replace") as log:
            library.debuginfod_set_progressfn(client, callback)
            library.debuginfod_set_verbose_fd(client, log.fileno())
            find = getattr(library, f"debuginfod_find_{kind}")
            with watchdog:
                result = find(client, build_id.encode(), 0, None)
            library.debuginfod_end(client)
            if result >= 0:
                os.close(result)
            if watchdog.error == errno.ECANCELED:  # The command was killed, so cannot remove it.
                shutil.rmtree(folder)
            log.seek(0)
            details = {} if watchdog.error else _details(log.read())
        return {"error": watchdog.error or max(-result, 0), **details}


def _details(log: str) -> dict[str, Any]:
    """Return curl's last outcome and HTTP status, since ENOENT stands for most failures.

    The log holds the credentials, so only curl's fixed texts and a number are taken from it.
    """
    outcomes = re.findall(r"(?m)^server response (.*)\n(?:url \d+ .* error: (\d{3})\b)?", log)
    return {"outcome": outcomes[-1][0], "status": int(outcomes[-1][1] or 0)} if outcomes else {}


def main(library: str) -> None:
    for name, default in _DEFAULTS.items():
        # The library would read a word as 0, which is no limit, and "1G" as one byte.
        if not re.fullmatch(r"-?[0-9]+", os.environ.get(name, "").strip()):
            os.environ[name] = str(default)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    try:
        worker = _Worker(library)
    except (OSError, AttributeError) as error:
        failure = {"load_error": str(error)}
        serve(lambda _: failure)
    else:
        serve(lambda request: worker.download(*request))


if __name__ == "__main__":
    main(sys.argv[1])
