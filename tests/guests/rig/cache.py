"""The folder in which downloads and builds outlast a test run, and the locks that guard them."""

import contextlib
import fcntl
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

CACHE = Path(__file__).parents[3] / "build" / "guests"


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other worker of the test run is making or using `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_name(f"{path.name}.lock"), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def make_once(path: Path, make: Callable[[Path], None]) -> Path:
    """Return `path`, making it first if it is missing. It appears only once it is whole.

    `make` creates the path that it is given, and may leave other files beside that.
    """
    with locked(path):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as work:
                make(unfinished := Path(work, "unfinished"))
                unfinished.rename(path)
    return path
