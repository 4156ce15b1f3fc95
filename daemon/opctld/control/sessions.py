"""Saves, empties and removes sessions while the daemon owns the store."""

import contextlib
from collections.abc import Callable

from opcore.errors import StoreError
from opcore.store import owned
from opcore.store.folder import Folder
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.resolve.tracker import Tracker


class Sessions:
    """Each method's `confirm` may call it off, after a wait for the store."""

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        flusher: Flusher,
        tracker: Tracker,
        dump: Callable[[], object],
    ) -> None:
        self._root, self._writer, self._flusher, self._tracker = root, writer, flusher, tracker
        self._dump = dump

    def remove(self, name: str, confirm: Callable[[], None]) -> None:
        require_directory(self._root)
        confirm()
        owned.remove_saved(self._root, name)
        self._flusher.maintenance.restart(with_pruning=True)

    def reset(self, confirm: Callable[[], None]) -> None:
        require_directory(self._root)
        with contextlib.suppress(StoreError):  # A full disk is a good reason to reset.
            self._flusher.flush()
        confirm()
        owned.discard_current(self._root)
        self._writer.forget_session()
        self._flusher.discard_pending()
        self._tracker.images.prune_kept(self._tracker.images_in_use)
        self._writer.commit()

    def save(self, name: str, confirm: Callable[[], None]) -> None:
        require_directory(self._root)
        owned.check_can_save(self._root, name)
        self._dump()
        confirm()
        owned.save_current(self._root, name)
        self._writer.forget_session()
        with contextlib.suppress(StoreError):  # It is saved; the next flush tries this again.
            self._writer.commit()


def is_directory_gone(root: Folder) -> bool:
    with contextlib.suppress(StoreError):  # Whatever is tried next says what is wrong.
        return root.is_removed()
    return False


def require_directory(root: Folder) -> None:
    if is_directory_gone(root):
        raise StoreError(
            f"{root.path} was removed while it was in use",
            hint="run `opctl shutdown`, then start again; `opctl reset` empties it safely",
        )
