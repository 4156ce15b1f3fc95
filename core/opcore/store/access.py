"""Opens a session directory for reading: directly, or through its daemon."""

import os

from opcore.errors import StoreError
from opcore.locations import RECORD_DIR
from opcore.store.folder import Folder, store_errors
from opcore.store.layout import SAMPLES


def open_for_reading(session_dir: str) -> Folder:
    """Open a session directory, without a lock.

    A user who may not open it gets their own part of it from the daemon.
    """
    if is_closed(session_dir):
        from opcore.store.served import open_served  # Other readers need not load it.

        return open_served(session_dir)
    with store_errors("read", session_dir):
        try:
            return Folder(os.open(session_dir, os.O_RDONLY | os.O_DIRECTORY), session_dir)
        except FileNotFoundError:
            raise StoreError(
                f"there is no session directory {session_dir}",
                hint="run `opctl start` or `opctl record` first, or give their --session-dir, "
                f"which for `record` is {RECORD_DIR}",
            ) from None


def is_closed(session_dir: str) -> bool:
    """Whether the caller lacks the permission to read it."""
    try:
        # An administrator may have made the directory itself, and left it open to all.
        for path in (session_dir, f"{session_dir}/{SAMPLES}"):
            os.close(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
