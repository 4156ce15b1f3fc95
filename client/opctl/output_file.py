"""The file, pipe or device that a command's `-o` names."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

from opcore.atomic import replacing
from opcore.errors import StoreError, cannot_write

STANDARD_OUTPUT = "-"


@contextlib.contextmanager
def opened(output: str) -> Iterator[BinaryIO]:
    """Open the output. A file appears whole or stays as it was; a pipe is written directly."""
    if output in (STANDARD_OUTPUT, "/dev/stdout"):  # The latter may be a file opened with >>.
        yield sys.stdout.buffer
        return
    if os.path.isdir(output) or output.endswith("/"):
        raise StoreError(f"{output} is a folder", hint="give -o the name of a file")
    if os.path.exists(output) and not os.path.isfile(output):
        with open(output, "wb") as file:
            yield file
        return
    try:
        with replacing(output) as file:
            yield file
    except OSError as error:
        raise cannot_write(output, error) from error
