"""Lets `opctl stop` outlast a crash, since someone may have been promised the counters."""

import contextlib
import os

from opcore import locations


class StopMarker:
    """An empty file that tells a restarted daemon to stay stopped.

    It lies in the unit's RuntimeDirectory, which systemd preserves across restarts and removes when
    the unit stops. So a boot forgets it, and it can be written when the store cannot.
    """

    def __init__(self, session_dir: str) -> None:
        name = locations.socket_name(session_dir).removesuffix(".sock")
        self._path = f"{locations.SERVICE_MARKER}/{name}.stopped"
        self._is_disabled = False

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def write(self, is_stopped: bool) -> None:
        with contextlib.suppress(OSError):  # A unit of the site's own may have no such folder.
            if is_stopped and not self._is_disabled:
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            else:
                os.unlink(self._path)

    def disable(self) -> None:
        """Remove the marker for good: after `systemctl restart`, the next daemon must sample."""
        self._is_disabled = True
        self.write(False)
