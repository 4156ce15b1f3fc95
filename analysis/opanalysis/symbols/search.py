"""Where the user says that binaries and debug files are."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path] | None


@dataclass(frozen=True)
class Search:
    """Each field is the option of the same name."""

    image_path: tuple[str, ...] = ()
    debug_file: tuple[str, ...] = ()
    debug_dir: tuple[str, ...] = ()
    root: str | None = None
    vmlinux: str | None = None

    @classmethod
    def of(
        cls,
        image_path: Paths,
        debug_file: Paths,
        debug_dir: Paths,
        root: Path | None,
        vmlinux: Path | None,
    ) -> "Search":
        return cls(
            _absolute(image_path),
            _absolute(debug_file),
            _absolute(debug_dir),
            None if root is None else os.path.abspath(root),
            None if vmlinux is None else os.path.abspath(vmlinux),
        )


def _absolute(given: Paths) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else given or []
    return tuple(os.path.abspath(path) for path in listed)
