"""A journal and a sample file whose checksums hold, whatever their blocks say, as in an archive.

An input lists blocks: kind, sequence, start, duration and content.
"""

import contextlib
import io
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import msgpack

import opctl
from opanalysis.exports import folded
from opanalysis.exports.options import Options
from opanalysis.load import inventory, verification
from opanalysis.render import table
from opanalysis.reports.view import View
from opcore.errors import OpctlError
from opcore.model.frames import SymbolicFunction
from opcore.model.images import ANON_IMAGE, Image
from opcore.store import blocks, journal, samplefile
from opcore.store.merging import Merger
from tests.fuzz.mutation import unpacked
from tests.support.entries import entry_of
from tests.support.stores import MINUTE, NOON, counts, stacks

QUICK_ROUNDS = 1500
_ENTRY_BLOCK = 3


def seeds():
    events = [{"name": "cpu-clock", "frequency": 199, "period": None, "note": "a note"}]
    entries = [
        entry_of("on", {"host": "node1", "events": events, "filter": {"image": ["/a"]}}, NOON),
        entry_of(
            "flush", {"counters": {"stored": 5, "filtered_image": 1, "lost": 2}}, NOON + MINUTE
        ),
        entry_of("off", {}, NOON + MINUTE),
    ]
    program, library, jit = Image("/a", "b1" * 20, "0" * 64), Image("/b"), Image(ANON_IMAGE)
    process = {"pid": 7, "process_start_ns": 1, "thread": 8, "cpu": 0, "cgroup": "/job", "job": "1"}
    function = SymbolicFunction(Image("/s.py", "source:"), "f", 3)
    through_python = {((program, 1), (function, 4), (library, 2)): 5}
    for image, series in (
        (library, stacks(through_python, thread_name="worker")),
        (program, counts(program, {1: 2, 300: 1}, **process) | counts(program, {1: 2}, app="/c")),
        (library, stacks({((program, 1), (library, 2)): 4, ((library, 2),): 1})),
        (jit, counts(jit, {0x7000: 5}, **process)),
        (program, {}),
        (library, {a: h for n in range(9) for a, h in stacks(through_python, rank=n).items()}),
    ):
        merger = Merger()
        for address, histogram in series.items():
            merger.add(address.key, histogram, {})
        data = samplefile.encode_start(image, 1) + b"".join(merger.blocks(1, NOON, MINUTE))
        data += samplefile.encode_names(1, (7, 1), {0x7000: "compiled"}) if image == jit else b""
        data += b"".join(journal.encode_entry(entry, 1) for entry in entries)
        found = blocks.scan(data, samplefile.MAGIC, "seed").blocks
        yield msgpack.packb([(*block[:4], block.content()) for block in found])


def _write(session_dir, data):
    files = {magic: blocks.preamble(magic) for magic in (journal.MAGIC, samplefile.MAGIC)}
    for kind, sequence, start, duration, content in unpacked(data, int, int, int, int, dict):
        files[journal.MAGIC if kind == _ENTRY_BLOCK else samplefile.MAGIC] += blocks.encode_block(
            kind % 2**16, sequence % 2**64, content, min(start, 2**63 - 1), duration % 2**64
        )
    session = session_dir / "samples" / "current"
    (session / "0").mkdir(parents=True)
    (session / journal.FILE_NAME).write_bytes(files[journal.MAGIC])
    (session / "0" / f"a{samplefile.SUFFIX}").write_bytes(files[samplefile.MAGIC])


def _read(session_dir):
    verification.verify(session_dir)
    inventory.list_sessions(session_dir)
    # The root keeps made-up paths from leading to this machine's files.
    profile = opctl.load(session_dir, root=session_dir)
    for by in ("image,symbol", "app,time,host,user", "cgroup,job,pid,thread,cpu"):
        report = profile.report(by)
        json.dumps(report)
        table.render(View(0, None, (), False).apply(report))
        if profile.series and by == "image,symbol":
            folded.write(profile, io.BytesIO(), Options())


def check(data):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, DEBUGINFOD_URLS=""):
        _write(Path(folder), data)
        with contextlib.suppress(OpctlError):
            _read(folder)
