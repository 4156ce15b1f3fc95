"""Has libdebuginfod fetch files by build ID, and admits the right ones to elfutils' own cache.

The library downloads from one server at a time, into a temporary folder. Given all the servers
and the cache, it would cache whatever came first, record a wrong password as a miss, and not tell
which server had failed.

A download is checked like any other file before it is cached. A server that times out, cannot be
reached or refuses the password gets one warning, and is not asked again in that command. Without
the library, the cache is still read. The library reads its other variables itself, such as
DEBUGINFOD_HEADERS_FILE.
"""

import contextlib
import errno
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from opanalysis.symbols.files.candidate import Candidate, Unusable
from opcore.helper import Helper, HelperDied

LIBRARY = "libdebuginfod.so.1"
# An empty file in the cache says that no server had it. That is believed for this long.
_MISS_SECONDS = 600
_CHECK_URLS = "check DEBUGINFOD_URLS"


class _Server(NamedTuple):
    """`name` has no credentials. `urls` is DEBUGINFOD_URLS for this server alone."""

    name: str
    urls: str


class _NoLibrary(Exception):
    """libdebuginfod cannot be loaded. The message is the loader's."""


class _NotOnServer(Unusable):
    """The server does not have the file."""


class _ServerFailed(Unusable):
    """The server would fail for other files too. The message gives the cause and the cure."""


class Debuginfod:
    def __init__(self, urls: list[str], warnings: list[str]) -> None:
        self._servers = list(_servers_of(urls))
        self._warnings = warnings
        self._failed: set[_Server] = set()
        self._helper: Helper | None = None
        self._cache = os.environ.get("DEBUGINFOD_CACHE_PATH") or os.path.join(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client"
        )

    def fetch(self, build_id: str, kind: str, note: Callable[[str], None]) -> str | None:
        """Return the path of a build's "debuginfo" or "executable". No other build is cached."""
        path = os.path.join(self._cache, build_id, kind)
        with contextlib.suppress(OSError, Unusable):
            status = os.stat(path)
            if not status.st_size and 0 <= time.time() - status.st_mtime < _MISS_SECONDS:
                note(f"debuginfod: not asked, since {path} records a recent miss")
                return None
            if Candidate(path).build_id == build_id:
                return path
        try:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            return path if self._ask_each(build_id, kind, path, note) else None
        except _NoLibrary as error:
            warning = (
                f"debuginfod is not used, since libdebuginfod cannot be loaded: {error}; install "
                "libdebuginfod1 (Debian, Ubuntu, SUSE) or elfutils-debuginfod-client (RHEL, Fedora)"
            )
        except OSError as error:
            warning = (
                f"debuginfod is not used, since {self._cache} cannot be written: {error.strerror}; "
                "set DEBUGINFOD_CACHE_PATH to another folder"
            )
        note(warning)
        if warning not in self._warnings:
            self._warnings.append(warning)
        return None

    def _ask_each(self, build_id: str, kind: str, path: str, note: Callable[[str], None]) -> bool:
        misses = 0
        for server in self._servers:
            url = f"{server.name}/buildid/{build_id}/{kind}"
            if server in self._failed:
                note(f"{url}: not asked, since the server failed before")
                continue
            try:
                self._download(server, build_id, kind, path)
            except _ServerFailed as failure:
                note(f"{url}: {failure}")
                self._failed.add(server)  # Otherwise each image would wait for it in turn.
                self._warnings.append(
                    f"the debuginfod server {server.name} failed, and is not asked again: {failure}"
                )
            except Unusable as refusal:
                note(f"{url}: {refusal}")
                misses += isinstance(refusal, _NotOnServer)
            else:
                note(f"{url}: downloaded")
                return True
        if misses and misses == len(self._servers):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            open(path, "ab").close()
        return False

    def _download(self, server: _Server, build_id: str, kind: str, path: str) -> None:
        """Download a file, and move it to `path` if it is the build. Raises Unusable."""
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(path)) as folder:
            answer = self._ask_helper(server.urls, folder, build_id, kind)
            if answer["error"]:
                raise _failure_of(**answer)
            file = os.path.join(folder, build_id, kind)
            try:
                if (found := Candidate(file).build_id) != build_id:
                    raise Unusable(f"it is build {found}, not {build_id}")
            except Unusable as refusal:
                raise Unusable(f"refused: {refusal}") from None
            # The library dates it as the server says, or 1969. A time before the samples would
            # vouch for it among builds that share an ID.
            os.utime(file)
            os.replace(file, path)

    def _ask_helper(self, *request: str) -> dict[str, Any]:
        helper = self._helper or Helper(
            "opanalysis.symbols.files.debuginfod_worker", LIBRARY, is_attached=True
        )
        self._helper = None
        try:
            answer: dict[str, Any] = helper.ask(request)
        except HelperDied as death:
            if death.signal == signal.SIGALRM:
                return {"error": errno.ETIME}
            cause = f"the process that calls libdebuginfod ended: {death.message}"
            raise _ServerFailed(f"{cause}; {_CHECK_URLS}") from None
        except BaseException:  # After Ctrl-C, it must not write to the folder that is to go.
            helper.process.kill()
            helper.process.wait()
            raise
        self._helper = helper
        if error := answer.get("load_error"):
            raise _NoLibrary(error)
        return answer


def _servers_of(words: list[str]) -> Iterator[_Server]:
    """Yield each server. A word such as `ima:enforcing` applies to the servers that follow it."""
    policies = []
    for word in words:
        if word.startswith("ima:"):
            policies.append(word)
        else:
            name = re.sub(r"^(\w+://)?.*@", r"\1", word).rstrip("/")
            yield _Server(name, " ".join([*policies, word]))


def _failure_of(error: int, outcome: str = "", status: int = 0) -> Unusable:
    """Explain the library's errno, given curl's outcome and the HTTP status if there were any."""
    if error == errno.EFBIG:
        return Unusable("refused: it is larger than DEBUGINFOD_MAXSIZE")
    if error == errno.ETIME:
        cure = f"{_CHECK_URLS}, or raise DEBUGINFOD_TIMEOUT or DEBUGINFOD_MAXTIME"
        return _ServerFailed(f"it timed out; {cure}")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
        return _ServerFailed(f"it answered {status}; check the user and the password")
    if status:
        kind = _NotOnServer if status == HTTPStatus.NOT_FOUND else Unusable
        return kind(f"the server answered {status}")
    if "file://" in outcome:
        return _NotOnServer("there is no such file")
    if outcome in ("", "No error"):  # Such as an empty answer, or one that fails `ima:enforcing`.
        return Unusable(f"refused by libdebuginfod: {os.strerror(error)}")
    return _ServerFailed(f"{outcome}; {_CHECK_URLS}")
