"""Reads a session as it is stored, with no selection."""

from opanalysis.load.reader import Session, read_samples
from opcore.store import layout
from opcore.store.folder import Folder


def read_session(root: Folder, name: str) -> Session:
    """Read the whole of a session that has a single writer."""
    with layout.open_session(root, name) as folder:
        return read_samples(root.path, name, folder, layout.read_journal(folder))
