"""Tells whether systemd has connected standard error to its journal."""

import os


def takes_stderr() -> bool:
    """Whether standard error goes to journald. If the unit sends it elsewhere, the log follows."""
    try:
        status = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
