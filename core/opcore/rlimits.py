"""Changes this process's soft resource limits."""

import contextlib
import resource
from collections.abc import Iterator


def raise_soft_limits(*limits: int) -> None:
    """Raise each soft limit to its hard limit. Processes started after this inherit that."""
    for limit in limits:
        _, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (hard, hard))


@contextlib.contextmanager
def soft_limit(limit: int, value: int | None = None) -> Iterator[None]:
    """Set a soft limit within the block, to `value` or else to the hard limit."""
    soft, hard = resource.getrlimit(limit)
    resource.setrlimit(limit, (hard if value is None else value, hard))
    try:
        yield
    finally:
        resource.setrlimit(limit, (soft, hard))
