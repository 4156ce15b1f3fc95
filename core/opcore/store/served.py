"""A store that the caller may not open, as its daemon shows it: one with only their own samples.

These folders do what readers ask of a `Folder`, so the readers need not know the difference.
"""

import bisect
import errno
import os

from opcore.errors import DaemonUnavailable, StoreError
from opcore.locations import ADMIN_GROUP
from opcore.protocol import MAX_DESCRIPTORS
from opcore.store import journal, kept, layout
from opcore.store.descriptor_passing import DescriptorClient, descriptor_client_for
from opcore.store.extent import Extent, RemoteSession
from opcore.store.folder import Folder
from opcore.store.job_query import JobAnswer, JobQuery


def open_served(session_dir: str) -> Folder:
    client = descriptor_client_for(os.path.abspath(session_dir))
    try:
        client.connect()
    except DaemonUnavailable:
        raise StoreError(
            f"you may not read {session_dir}, and no daemon is running here to hand you your part",
            hint="ask an administrator to run `opctl start`, or to add you to the group "
            f"{ADMIN_GROUP}; for a batch job that has ended, give --job",
        ) from None
    return _Root(client, session_dir)


class _Served(Folder):
    def __init__(self, client: DescriptorClient, path: str) -> None:
        super().__init__(-1, path)
        self._client = client

    def close(self) -> None:
        pass

    def names(self) -> list[str]:
        return []

    def has(self, name: str) -> bool:
        return name in self.names()

    def folder(self, name: str, *, create: bool = False) -> Folder:
        raise self._absent(name)

    def open(self, name: str, flags: int, mode: int = 0) -> int:
        raise self._absent(name)

    def _absent(self, name: str) -> StoreError:
        return StoreError(f"cannot open {self.path}/{name}: {os.strerror(errno.ENOENT)}")


class _Root(_Served):
    def names(self) -> list[str]:
        return [layout.IMAGES, layout.SAMPLES]

    def folder(self, name: str, *, create: bool = False) -> Folder:
        if name not in self.names():
            raise self._absent(name)
        return (_Images if name == layout.IMAGES else _Samples)(self._client, f"{self.path}/{name}")


class _Images(_Served):
    def open(self, name: str, flags: int, mode: int = 0) -> int:
        return self._client.open_symbols(name.removesuffix(kept.SUFFIX))


class _Samples(_Served):
    def names(self) -> list[str]:
        return self._client.sessions()

    def folder(self, name: str, *, create: bool = False) -> Folder:
        return _Session(self._client, f"{self.path}/{name}", self._client.open_session(name))


class _Session(_Served, RemoteSession):
    """A served session. It fetches sample files in batches, and holds descriptors until closed."""

    def __init__(self, client: DescriptorClient, path: str, handle: str) -> None:
        super().__init__(client, path)
        self.handle = handle
        self._owner = layout.owner_folder(os.geteuid())
        self.sizes: dict[str, int] = {}
        self._order: list[str] = []
        self._fetched: dict[str, int] = {}

    def close(self) -> None:
        while self._fetched:
            os.close(self._fetched.popitem()[1])

    def names(self) -> list[str]:
        return [self._owner, journal.FILE_NAME]

    def folder(self, name: str, *, create: bool = False) -> Folder:
        if name != self._owner:
            raise self._absent(name)
        return _Files(self._client, f"{self.path}/{name}", self)

    def read(self, name: str, limit: int = -1) -> bytes:
        if name != journal.FILE_NAME:
            raise self._absent(name)
        self.close()  # A file that was opened before the journal may lack what that vouches for.
        return self._client.journal(self.handle)

    def extent(self) -> Extent | None:
        return self._client.extent(self.handle)

    def job_records(self, query: JobQuery) -> JobAnswer:
        return self._client.job_records(self.handle, query)

    def list_files(self) -> list[str]:
        self.sizes = self._client.files(self.handle)
        self._order = list(self.sizes)
        return self._order.copy()

    def take_file(self, name: str) -> int | None:
        if name not in self._fetched:
            self.close()
            # Readers go in the order of the names.
            start = bisect.bisect_right(self._order, name)
            following = self._order[start : start + MAX_DESCRIPTORS - 1]
            try:
                self._fetched = self._client.open_files(self.handle, [name, *following])
            except StoreError:  # One file that cannot be opened must not take the others along.
                self._fetched = self._client.open_files(self.handle, [name])
        if name not in self._fetched:
            self.sizes.pop(name, None)
        return self._fetched.pop(name, None)


class _Files(_Served):
    def __init__(self, client: DescriptorClient, path: str, session: _Session) -> None:
        super().__init__(client, path)
        self._session = session

    def names(self) -> list[str]:
        return self._session.list_files()

    def has(self, name: str) -> bool:
        return name in self._session.sizes

    def size_of(self, name: str) -> int:
        return self._session.sizes.get(name, 0)

    def open(self, name: str, flags: int, mode: int = 0) -> int:
        descriptor = self._session.take_file(name)
        if descriptor is None:
            raise self._absent(name)
        return descriptor
