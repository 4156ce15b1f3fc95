"""A perf.data file, through the whole of its conversion. No file that it names is opened."""

import tempfile
from pathlib import Path
from unittest import mock

from opanalysis.imports.perf import write_session
from opcollect.perfdata import inodes
from opcollect.perfdata.conversion import Request
from opcore.errors import OpctlError
from opcore.store import access, layout
from tests.support import perffiles as files
from tests.support import replay
from tests.support.perffiles import words
from tests.support.sessions import read_session

QUICK_ROUNDS = 1200
_KERNEL = 0xFFFFFFFF81000000


def seeds():
    start = [
        files.kernel_mmap("[kernel.kallsyms]_text", _KERNEL, 0x1000, _KERNEL),
        files.kernel_mmap("[burn]", _KERNEL + 0x2000, 0x1000),
        replay.launch(10, 7, "/a"),
        replay.fork(20, 8, 7),
        replay.ksymbol(21, _KERNEL + 0x4000, 64, "bpf_prog_a"),
        replay.new_cgroup(22, 5, "/job"),
        replay.lost(23, 2),
        files.ROUND,
    ]
    flat = [
        replay.sample(30, 8, 0x1010),
        replay.sample(31, 7, _KERNEL, mode=1),
        replay.leave(40, 8),
    ]
    yield files.in_file_mode(*start, *flat, builds={"/a": "ab" * 20})
    yield files.in_pipe_mode(*start, *files.compressed(b"".join(flat), kind=83))

    fields = files.USUAL | files.READ | files.CHAIN | files.RAW | files.BRANCHES | files.REGS
    fields |= files.STACK | files.CGROUP
    event = files.attributes(fields, read_format=4 | 8, registers=0xFF0FFF)
    rest = (
        1,
        500,
        1,
        3,
        2**64 - 512,
        0x1010,
        0x1020,
        4,
        1,
        0,
        0,
        0,
        2,
        *[0x1010] * 20,
        16,
        0,
        0,
        8,
        5,
    )
    yield files.in_pipe_mode(*start, replay.sample(30, 7, 0x1010, extras=rest), events=[event])

    two = [files.attributes(files.USUAL | files.IDENTIFIER, config=n) for n in (0, 2)]
    samples = (replay.record(9, 2, words(n, 0x1010, 7 << 32 | 7, 30)) for n in (1, 2, 3))
    yield files.in_file_mode(*samples, events=two)


def check(data):
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(inodes, "open_regular", return_value=None),
    ):
        Path(scratch, "perf.data").write_bytes(data)
        try:
            write_session(Request(f"{scratch}/perf.data", "it", ["thread"]), scratch)
        except OpctlError:
            return
        with access.open_for_reading(scratch) as root:
            session = read_session(root, layout.CURRENT)
    assert not session.problems
    stored = sum(series.histogram.samples for series in session.series)
    assert stored == session.journal.accounting()["stored"]
