"""Reads the text of a settings file, such as opctl.toml or OProfile's daemonrc."""

import codecs
import os
import re
import stat

from opcore.errors import UsageError

_MAX_BYTES = 1024 * 1024
_WRITER_WAIT_MS = 2000


def read(path: str, noun: str, *, hint: str, errors: str = "strict") -> str:
    """Return the text with Unix line ends. It is UTF-8, or UTF-16 with a byte order mark.

    An error calls the file a `noun`, and has the `hint` if the file cannot be read at all.
    `errors` is the codec's handler for bytes that do not decode.
    """
    try:
        data = _read_bytes(path)
    except OSError as error:
        raise UsageError(f"cannot read the {noun} {path}: {error.strerror}", hint) from error
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is too large for a {noun}", hint)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return _with_unix_line_ends(data.decode("utf-16" if is_utf16 else "utf-8-sig", errors))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line = _with_unix_line_ends(before).count("\n") + 1
        raise UsageError(f"{path}:{line}: not UTF-8", hint="save the file as UTF-8") from error


def _read_bytes(path: str) -> bytes:
    """Return the content of a file or a pipe, up to one byte over the limit.

    An empty pipe is an error. Its writer has failed or never came, and to take it for a file with
    no settings would sample without the filters.
    """
    # With O_NONBLOCK, opening a FIFO does not wait for a writer that may never come.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        is_pipe = stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
        if is_pipe:
            import select  # Only pipes pay for this import.

            poller = select.poll()
            poller.register(file, select.POLLIN)
            poller.poll(_WRITER_WAIT_MS)  # A writer that has opened it by then may take any time.
        os.set_blocking(file.fileno(), True)
        data = file.read(_MAX_BYTES + 1)
    if is_pipe and not data:
        raise OSError(None, "it is a pipe, and nothing was written to it")
    return data


def _with_unix_line_ends(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
