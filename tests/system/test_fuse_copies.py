"""What a proxy copies from a user's FUSE mount: all that is needed, in its place, and no more."""

import contextlib
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from opcollect.drain.drain import Drain
from opcollect.interpreter.sources import MAX_SOURCE_BYTES
from opcore.syscalls import memfd_create
from opctld.proxy import operations, pool
from opctld.resolve import jit_files, jit_lookups
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota
from opctld.resolve.handles import Handle
from opctld.resolve.perfmaps import MapHistory
from opctld.resolve.python_sources import PythonSources
from tests.support.checks import wait_until
from tests.support.command import ALICE
from tests.support.fuse import rootless, serving, shell
from tests.support.programs import waiting

pytestmark = pytest.mark.needs_perf

LARGE = random.Random(0).randbytes(5 << 20)
A_FEW_PAGES = 64 << 10


class Served(NamedTuple):
    """A file on a process's FUSE mount, and the bytes of memory that each copy has taken."""

    backing: Path
    root: str
    path: str
    access: Access
    copies: list[int]

    def handle(self) -> Handle:
        return Handle(os.fsencode(self.root + self.path), self.access, follow=False)


@pytest.fixture
def served(scratch: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Served]:
    backing, mount, copies, copy = scratch / "backing", scratch / "mount", [], pool.Proxy.copy
    backing.mkdir()
    mount.mkdir()
    (backing / "file").write_bytes(LARGE)

    @contextlib.contextmanager
    def measured(proxy: pool.Proxy, pinned: int, ranges: operations.Ranges) -> Iterator[int]:
        with copy(proxy, pinned, ranges) as descriptor:
            copies.append(os.fstat(descriptor).st_blocks * 512)
            yield descriptor

    monkeypatch.setattr(pool.Proxy, "copy", measured)
    monkeypatch.setattr(pool, "PROXIES", proxies := pool.Proxies())
    prefix = *rootless(scratch, ALICE), *serving(backing, mount, "-o", "attr_timeout=0")
    with waiting(*prefix, *shell("echo ready; read _; echo ready; cat")) as job:
        job.step()
        root, access = f"/proc/{job.pid}/root", Access(job.pid, ALICE)
        yield Served(backing / "file", root, f"{mount}/file", access, copies)
        job.process.communicate()
    if server := proxies._server:
        server.connection.close()
        wait_until(lambda: server.process.poll() is not None)


def test_second_proxy_overwrites_what_a_killed_one_has_copied(scratch: Path) -> None:
    (scratch / "file").write_bytes(LARGE)
    with (
        open(scratch / "file", "rb") as pinned,
        open(memfd_create("copy"), "r+b", buffering=0) as copy,
    ):
        copy.write(LARGE[:5000])  # The two share the offset too.

        operations.copy(pinned.fileno(), copy.fileno(), [(0, len(LARGE))])

        assert os.fstat(copy.fileno()).st_size == len(LARGE)
        assert os.pread(copy.fileno(), len(LARGE), 0) == LARGE


def test_large_perf_map_is_followed_by_its_ends(served: Served) -> None:
    history, files = MapHistory(ALICE, Quota(1 << 30)), jit_files.JitFiles(Drain())
    rewritten = []
    for content in (LARGE, LARGE + LARGE, LARGE + LARGE[::-1] + b"more"):
        served.backing.write_bytes(content)
        with served.handle() as handle:
            history.refresh(handle)
            files.note_map(ALICE, 1, 0, handle)
        rewritten.append(history.was_rewritten)

    assert rewritten == [False, False, True]
    with served.backing.open("rb") as whole:
        assert files.of(ALICE, 1, 0).extents[-1][1].is_start_of(whole.fileno())
    assert 0 < max(served.copies) < A_FEW_PAGES


def test_jitdump_is_not_copied_for_its_status(served: Served) -> None:
    with served.handle() as handle:
        file = jit_files._File(handle, b"/", served.access.pid, ALICE, Quota(8))
    served.backing.write_bytes(LARGE + b"more")

    versions = jit_lookups.versions_of(jit_files.ProgramFiles(dump=jit_files.Dump(file, 1, 0, 1)))

    assert versions[1:3] == [len(LARGE) + 4, served.backing.stat().st_mtime_ns]
    assert sum(served.copies) == 0


def test_source_that_is_too_large_to_read_is_not_copied(served: Served) -> None:
    sources = PythonSources(Mock(read_source=Mock(return_value=("digest", {}))))
    assert sources.look(served.access, served.root, served.path, with_names=False)
    os.truncate(served.backing, MAX_SOURCE_BYTES + 1)

    assert sources.look(served.access, served.root, served.path, with_names=False) is None
    assert served.copies == [len(LARGE)]
