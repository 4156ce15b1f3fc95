"""A jitdump, which any user can write."""

import io

from opcollect import jitdump, perfmap
from tests.support import jit

ADDRESSES = [0, 0x1000, 0x100F, 0x2000, 2**64 - 1]


def seeds():
    records = jit.load(10, 0x1000, b"f", index=1), jit.move(20, 0x1000, 0x2000, index=1)
    yield jit.jitdump(*records, jit.load(30, 0x1000, b"g", index=2))
    yield jit.jitdump(*records, order=">")


def check(data):
    file, process = io.BytesIO(data), (jit.PID, (1, 1000), True)
    spans = [(15, 25)] * len(ADDRESSES)
    for names, complete_until in (
        jitdump.look_up(file, ADDRESSES, spans, *process, {}),
        jitdump.look_up_at_fork(file, ADDRESSES, 25, False, *process),
    ):
        assert names.keys() <= set(ADDRESSES)
        assert all(len(name) <= perfmap.MAX_NAME_BYTES for name in names.values())
        assert 0 <= complete_until <= jitdump.ALWAYS
