"""Where an export goes."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import BinaryIO

from opanalysis.archives import drafts
from opcore.errors import StoreError

STANDARD_OUTPUT = "-"


@contextlib.contextmanager
def opened(output: str) -> Iterator[BinaryIO]:
    """A file appears whole, or stays as it was. A pipe or a device is written as it is."""
    if output in (STANDARD_OUTPUT, "/dev/stdout"):  # The latter may be a file opened with >>.
        yield sys.stdout.buffer
        return
    if os.path.isdir(output) or output.endswith("/"):
        raise StoreError(f"{output} is a folder", hint="give -o the name of a file")
    if os.path.exists(output) and not os.path.isfile(output):
        with open(output, "wb") as file:
            yield file
        return
    path = os.path.realpath(output)
    with drafts.drafting(output, os.path.dirname(path)) as folder:
        with open(draft := os.path.join(folder, "export"), "xb") as file:
            yield file
        model = path if os.path.exists(path) else draft
        drafts.seal(draft, stat.S_IMODE(os.stat(model).st_mode))
        os.replace(draft, path)
