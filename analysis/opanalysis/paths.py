"""Arguments that take one path, or several."""

import os
from collections.abc import Sequence

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path] | None


def listed(given: Paths) -> Sequence[Path]:
    return [given] if isinstance(given, str | os.PathLike) else given or []
