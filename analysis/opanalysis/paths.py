"""Arguments that take one path, or several."""

import os
from collections.abc import Sequence

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path] | None


def listed(given: Paths) -> Sequence[Path]:
    """Return the argument as a sequence of paths."""
    return [given] if isinstance(given, str | os.PathLike) else given or []
