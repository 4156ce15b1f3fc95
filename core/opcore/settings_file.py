"""Reads the text of a settings file, such as opctl.toml or OProfile's daemonrc."""

import codecs
import os
import re

from opcore.errors import UsageError

_MAX_BYTES = 1024 * 1024


def read(path: str, errors: str = "strict") -> str:
    """Return the text with Unix line ends. `errors` applies to bytes that are not UTF-8."""
    try:
        # Opening a FIFO would otherwise wait for a writer that may never come.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            os.set_blocking(file.fileno(), True)
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the config file {path}: {error.strerror}",
            hint="give --config a file that you can read",
        ) from error
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is too large for a config file", hint="check the path")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8", hint="save the file as UTF-8") from error
    return re.sub(r"\r\n?", "\n", text)
