"""Fetches files by build ID from the servers in DEBUGINFOD_URLS, into elfutils' own cache."""

import contextlib
import http.client
import os
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import IO

from opanalysis.symbols.files.candidate import Candidate, Unusable

_DEFAULT_TIMEOUT_SECONDS = 30
_DEFAULT_MAX_SECONDS = 900
_DEFAULT_MAX_BYTES = 16 * 1024**3
# An empty file in the cache says that no server had it. That is believed for this long.
_MISS_SECONDS = 600


class Debuginfod:
    def __init__(self, urls: list[str], warnings: list[str]) -> None:
        self._urls = [url.rstrip("/") if "://" in url else f"http://{url}" for url in urls]
        self._warnings = warnings
        self._failed: set[str] = set()
        self._cache = os.environ.get("DEBUGINFOD_CACHE_PATH") or os.path.join(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client"
        )
        self._timeout_seconds = _setting("DEBUGINFOD_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)
        self._max_seconds = _setting("DEBUGINFOD_MAXTIME", _DEFAULT_MAX_SECONDS)
        self._max_bytes = _setting("DEBUGINFOD_MAXSIZE", _DEFAULT_MAX_BYTES)

    def fetch(self, build_id: str, kind: str, note: Callable[[str], None]) -> str | None:
        """The path of a build's "debuginfo" or "executable". Only that build is ever cached."""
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
            return (
                path if self._ask_each(f"buildid/{build_id}/{kind}", build_id, path, note) else None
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

    def _ask_each(self, query: str, build_id: str, path: str, note: Callable[[str], None]) -> bool:
        misses = 0
        for server in self._urls:
            url = f"{server}/{query}"
            if server in self._failed:
                note(f"{url}: not asked, since the server failed before")
                continue
            with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".") as folder:
                partial = os.path.join(folder, "download")
                with open(partial, "wb") as file:
                    status, problem = self._try_download(server, url, file)
                problem = problem or _why_not(partial, build_id)
                note(f"{url}: {problem or 'downloaded'}")
                if problem is None:
                    os.replace(partial, path)
                    return True
            misses += status == http.HTTPStatus.NOT_FOUND
        if misses == len(self._urls):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            open(path, "ab").close()
        return False

    def _try_download(self, server: str, url: str, file: IO[bytes]) -> tuple[int, str | None]:
        """The HTTP status if it was an error, and what went wrong."""
        try:
            self._download(url, file)
        except urllib.error.HTTPError as error:
            error.close()
            return error.code, f"the server answered {error.code}"
        except Unusable as refusal:
            return 0, f"refused: {refusal}"
        except (OSError, ValueError, http.client.HTTPException) as error:
            # Otherwise each image would wait for it in turn.
            self._failed.add(server)
            cause = str(getattr(error, "reason", error))
            self._warnings.append(
                f"the debuginfod server {server} failed, and is not asked again: {cause}; "
                "check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT"
            )
            return 0, cause
        return 0, None

    def _download(self, url: str, file: IO[bytes]) -> None:
        deadline = time.monotonic() + self._max_seconds
        with urllib.request.urlopen(url, timeout=self._timeout_seconds) as response:
            while piece := response.read1(1 << 20):
                file.write(piece)
                if file.tell() > self._max_bytes:
                    raise Unusable("it is larger than DEBUGINFOD_MAXSIZE")
                if time.monotonic() > deadline:
                    raise TimeoutError("the download outlasted DEBUGINFOD_MAXTIME")
            if file.tell() < int(response.headers.get("Content-Length", 0)):
                raise Unusable("the download was cut short")


def _why_not(path: str, build_id: str) -> str | None:
    try:
        found = Candidate(path).build_id
    except Unusable as refusal:
        return f"refused: {refusal}"
    return None if found == build_id else f"refused: it is build {found}, not {build_id}"


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) > 0 else default
