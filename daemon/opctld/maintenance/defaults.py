"""Gives a new store its default bounds, and keeps them from surprising anyone."""

import logging

from opcore.settings import Settings
from opcore.store import layout
from opcore.store.bounds import Bounds, how_to_opt_in
from opcore.store.folder import Folder

log = logging.getLogger(__name__)


class Defaults:
    """A store's default bounds.

    Make it before anything is written to the store, which is new if it has no sessions. Only
    maintenance saves the defaults, so a recording without a bound of its own gets none.
    """

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._saved = self._bounds = Bounds.load(root)
        if self._bounds is None and not root.has(layout.SAMPLES):
            self._bounds = Bounds.for_new_store(root)
        self.notice: str | None = None

    def apply(self, settings: Settings) -> Bounds:
        """Return the bounds that hold, and tell the log once if defaults are lacking."""
        notice = None if self._bounds else how_to_opt_in(settings)
        if notice and notice != self.notice:
            log.warning("%s", notice)
        self.notice = notice
        return (self._bounds or Bounds()).under(settings)

    def allow(self, store_bytes: int) -> None:
        """Raise the default above what other bounds have let the store hold.

        `shutdown` forgets the options, and the next plain `start` must not delete that history.
        """
        if self._bounds and store_bytes * 5 // 4 > self._bounds.max_disk:
            self._bounds = self._bounds._replace(max_disk=(store_bytes * 3 // 2 >> 20) + 1 << 20)

    def save(self) -> None:
        """Write them if they have changed. Raises StoreError."""
        if self._bounds and self._bounds != self._saved:
            self._bounds.save(self._root)
            self._saved = self._bounds
