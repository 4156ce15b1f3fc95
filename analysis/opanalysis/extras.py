"""The libraries of the `cluster` extra, which only the features that need them import."""

import contextlib
import sys
from collections.abc import Iterator

from opcore.errors import OpctlError


@contextlib.contextmanager
def needed_for(feature: str, library: str) -> Iterator[None]:
    """Turn an ImportError within the block into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        raise OpctlError(
            f"{feature} needs {library}, which cannot be imported: {error}",
            hint=f"install the cluster extra: {sys.executable} -m pip install 'opctl[cluster]'",
        ) from error
