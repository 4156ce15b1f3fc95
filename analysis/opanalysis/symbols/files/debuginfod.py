"""Fetches files by build ID from the servers in DEBUGINFOD_URLS, into elfutils' own cache."""

import contextlib
import http.client
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import IO

from opanalysis.symbols.files.candidate import Candidate, Unusable
from opcore.atomic import replacing_at

_DEFAULT_TIMEOUT_SECONDS = 30
_DEFAULT_MAX_SECONDS = 900
_DEFAULT_MAX_BYTES = 16 * 1024**3
# An empty file in the cache says that no server had it. That is believed for this long.
_MISS_SECONDS = 600


class _DownloadFailed(Exception):
    """The message says why. `is_miss` means that the server does not have the file."""

    def __init__(self, cause: str, *, is_miss: bool = False) -> None:
        super().__init__(cause)
        self.is_miss = is_miss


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
            directory = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
            try:
                with replacing_at(directory, os.path.basename(path), 0o666) as file:
                    self._download_build(server, url, build_id, file)
            except _DownloadFailed as failure:
                note(f"{url}: {failure}")
                misses += failure.is_miss
            else:
                note(f"{url}: downloaded")
                return True
            finally:
                os.close(directory)
        if misses == len(self._urls):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            open(path, "ab").close()
        return False

    def _download_build(self, server: str, url: str, build_id: str, file: IO[bytes]) -> None:
        """Download a file, and check that it is the build. Raises _DownloadFailed."""
        try:
            self._download(url, file)
            file.flush()
            if (found := Candidate(f"/proc/self/fd/{file.fileno()}").build_id) != build_id:
                raise Unusable(f"it is build {found}, not {build_id}")
        except urllib.error.HTTPError as error:
            error.close()
            is_miss = error.code == http.HTTPStatus.NOT_FOUND
            raise _DownloadFailed(f"the server answered {error.code}", is_miss=is_miss) from None
        except Unusable as refusal:
            raise _DownloadFailed(f"refused: {refusal}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            # Otherwise each image would wait for it in turn.
            self._failed.add(server)
            cause = str(getattr(error, "reason", error))
            self._warnings.append(
                f"the debuginfod server {server} failed, and is not asked again: {cause}; "
                "check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT"
            )
            raise _DownloadFailed(cause) from None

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


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) > 0 else default
