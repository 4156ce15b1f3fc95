"""opctl from Python. The public API is `__all__`, which docs/reference/python.md describes."""

from __future__ import annotations

from opcore import VERSION as __version__
from opcore.errors import (
    AccessDenied,
    DaemonTimeout,
    DaemonUnavailable,
    OpctlError,
    StoreError,
    UsageError,
)
from opctl.client import Client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from opanalysis.profile import Profile, load

__all__ = [
    "AccessDenied",
    "Client",
    "DaemonTimeout",
    "DaemonUnavailable",
    "OpctlError",
    "Profile",
    "StoreError",
    "UsageError",
    "__version__",
    "load",
]


def __getattr__(name: str) -> object:
    """Import the reading side on first use, so that control commands start fast."""
    if name == "load":
        from opanalysis.profile import load

        return load
    if name == "Profile":
        from opanalysis.profile import Profile

        return Profile
    raise AttributeError(f"module 'opctl' has no attribute {name!r}")
