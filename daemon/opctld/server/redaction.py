"""Hides the details of the daemon's errors, which can name anybody's files, from users."""

import logging
from collections.abc import Callable
from typing import Any

from opcore.errors import OpctlError, StoreError

log = logging.getLogger(__name__)

_ASK = "ask an administrator, to whom `opctl status` and the daemon's log give the details"


def redacted(work: Callable[[], dict[str, Any]], action: str) -> dict[str, Any]:
    """Run `work`. Of a store error, pass on only the system's reason, and of a bug nothing."""
    try:
        return work()
    except StoreError as error:
        log.warning("for a user: %s", error.message)
        cause = error.__cause__
        reason = f": {cause.strerror}" if isinstance(cause, OSError) else ""
        raise StoreError(f"the daemon cannot {action}{reason}", _ASK) from None
    except OpctlError:
        raise
    except Exception:
        log.exception("a command failed")
        raise OpctlError(f"the daemon failed to {action}, by a fault in opctl", _ASK) from None
