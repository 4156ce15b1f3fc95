"""The libraries of the extras, which only the features that need them import."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator

from opcore.errors import OpctlError


@contextlib.contextmanager
def needed_for(feature: str, library: str, extra: str = "cluster") -> Iterator[None]:
    """Turn an ImportError within the block into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        hint = (
            f"install the {extra} extra: {sys.executable} -m pip install 'opctl[{extra}]'"
            if importlib.util.find_spec("pip")  # The deb and the rpm have none.
            else f"this installation has no pip, so put opctl[{extra}] in a virtual environment: "
            f"in opctl's sources, run pip install '.[{extra}]'"
        )
        raise OpctlError(
            f"{feature} needs {library}, which cannot be imported: {error}", hint=hint
        ) from error
