"""Caches the rows of finished jobs, so that their archives are unpacked only once.

The cache is opctl/jobs.json under $XDG_CACHE_HOME or ~/.cache, and may be removed at any time. A
row holds until its archives change. A listing with a selection reads the archives themselves.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection
from typing import Any

from opcore import VERSION
from opcore.atomic import replacing

Rows = list[dict[str, Any]]
# It rises when rows gain keys.
_LAYOUT = 3


class JobCache:
    """A cache in the caller's home. If it is damaged or cannot be written, only time is lost."""

    def __init__(self) -> None:
        top = os.environ.get("XDG_CACHE_HOME", "")
        top = top if os.path.isabs(top) else os.path.expanduser("~/.cache")
        self._path = os.path.join(top, "opctl", "jobs.json")
        self._is_usable = _is_own(self._path)
        self._known = self._read() if self._is_usable else {}
        self._used: dict[str, Rows] = {}

    def get(self, key: str) -> Rows | None:
        if key in self._known:
            self._used[key] = self._known[key]
        return self._used.get(key)

    def put(self, key: str, rows: Rows) -> None:
        self._used[key] = rows

    def save(self) -> None:
        """Write the entries that were used, so that a job's entry goes when its archives do."""
        if not self._is_usable or self._used == self._known:
            return
        folder = os.path.dirname(self._path)
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            with replacing(self._path, 0o600) as file:
                content = {"jobs": self._used, "checksum": _digest(self._used)}
                file.write(json.dumps(content).encode())

    def _read(self) -> dict[str, Rows]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            with open(self._path, encoding="ascii") as file:
                content = json.load(file)
            if content["checksum"] == _digest(content["jobs"]):
                return dict(content["jobs"])
        return {}


def key_of(job: str, archives: Collection[str]) -> str:
    """Return a job's cache key, which changes with any of its archives, and with each release."""
    states = [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(os.stat, archives)]
    return _digest([VERSION, _LAYOUT, job, list(archives), states])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _is_own(path: str) -> bool:
    """Return whether the caller owns the path, or its nearest ancestor that exists.

    Under sudo, $HOME may be someone else's.
    """
    while os.path.isabs(path):
        try:
            return os.stat(path).st_uid == os.geteuid()
        except FileNotFoundError:
            path = os.path.dirname(path)
        except OSError:
            break
    return False
