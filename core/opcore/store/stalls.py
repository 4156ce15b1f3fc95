"""Knows which calls on the store are under way, so that another thread can tell that one hangs."""

import time

# Longer than a sync takes on a disk that is merely busy.
TIMEOUT_SECONDS = 5

_calls: dict[object, tuple[float, str, str]] = {}


def begin(action: str, path: str) -> object:
    _calls[call := object()] = time.monotonic(), action, path
    return call


def end(call: object) -> None:
    del _calls[call]


def describe() -> str | None:
    """Describe the call that has hung for longest, if any."""
    now = time.monotonic()
    began, action, path = min(_calls.copy().values(), default=(now, "", ""))
    if now - began < TIMEOUT_SECONDS:
        return None
    return f"the store hangs: a call to {action} {path} has not returned for {now - began:.0f} s"
