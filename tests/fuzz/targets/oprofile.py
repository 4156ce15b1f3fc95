"""OProfile's sample files, with their paths and their session's `abi`."""

import msgpack

from opanalysis.imports.oprofile.paths import parse_path
from opanalysis.imports.oprofile.tables import parse_abi, parse_table
from opcore.errors import OpctlError
from tests.fuzz.mutation import unpacked
from tests.support.oldsessions import I386_ABI, table

_PATH = "{root}/a/{dep}/{anon:anon}/7.0x1000.0x2000/{cg}/{kern}/vmlinux/CYCLES.1000.0.7.8.all"


def seeds():
    nodes = {1: 2, 300 << 32 | 4: 1}
    for abi, how in (
        ("", {}),
        ("", {"version": 0x12, "order": ">"}),
        (I386_ABI, {"is_32_bit": True}),
    ):
        yield msgpack.packb([[_PATH.encode(), abi.encode(), table(nodes, **how)]])


def check(data):
    for path, abi, content in unpacked(data, bytes, bytes, bytes):
        if subject := parse_path(path.decode(errors="surrogateescape")):
            assert subject.image.name
            assert (subject.image.start or 0) < 2**64
        try:
            parsed = parse_table(content, "file", parse_abi(abi))
        except OpctlError:
            continue
        assert len(parsed.counts) < len(content)
        assert all(count > 0 for count in parsed.counts.values())
