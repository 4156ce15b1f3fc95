"""Asks the name service about users, for commands that must go on when it is slow or down."""

import contextlib
import functools
import pwd
import threading
import time
from typing import NamedTuple

# What a command waits for all its lookups together, once one of them has used that up.
_PATIENCE_SECONDS = 5


class Account(NamedTuple):
    name: str
    home: str


class _Lookup(threading.Thread):
    """A lookup cannot be cancelled, so one that hangs is left behind in its thread."""

    latest: "_Lookup | None" = None

    def __init__(self, uid: int) -> None:
        super().__init__(daemon=True)
        self._uid = uid
        self.account: Account | None = None
        self.deadline = time.monotonic() + _PATIENCE_SECONDS
        if _Lookup.latest and _Lookup.latest.is_alive():
            self.deadline = _Lookup.latest.deadline
        _Lookup.latest = self
        self.start()

    def run(self) -> None:
        with contextlib.suppress(KeyError, OverflowError):
            entry = pwd.getpwuid(self._uid)
            self.account = Account(entry.pw_name, entry.pw_dir)


_look_up = functools.cache(_Lookup)


def find_account(uid: int, *, is_patient: bool = True) -> Account | None:
    """Return a user's account. Unless it `is_patient`, an answer that is late counts as none."""
    lookup = _look_up(uid)
    lookup.join(None if is_patient else max(lookup.deadline - time.monotonic(), 0))
    return lookup.account
