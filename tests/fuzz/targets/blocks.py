"""The container of sample files and journals, with its checksums in force."""

from pathlib import Path

from opcore.errors import NewerFormat
from opcore.store import blocks, journal, samplefile
from opcore.store.journal import Journal
from opcore.store.samplefile import SampleFile

_SESSION = Path(__file__).parents[2] / "fixtures" / "format-1" / "samples" / "current"


def seeds():
    return [path.read_bytes() for path in sorted(_SESSION.rglob("*")) if path.is_file()]


def check(data):
    magic = journal.MAGIC if data.startswith(journal.MAGIC) else samplefile.MAGIC
    try:
        scan = blocks.scan(data, magic, "file")
    except NewerFormat:
        return
    edges = [edge for block in scan.blocks for edge in (block.position, block.end)]
    end = len(data) if scan.torn_at is None else scan.torn_at
    assert [*edges, end] == sorted([*edges, end]), "blocks overlap, so some would count twice"
    covered = blocks.PREAMBLE_SIZE + sum(block.end - block.position for block in scan.blocks)
    assert scan.damage or end in (0, covered), "bytes were passed over in silence"
    if magic == journal.MAGIC:
        Journal.parse(data, "file").accounting()
    else:
        list(SampleFile.parse(data, "file", journal.EVERYTHING).series())
