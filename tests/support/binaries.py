"""What binutils and LLVM say about a binary, and stores with samples at chosen places in it."""

import re
import time

from opcore.elf.file import ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.model.images import Image
from opcore.store import kept
from tests.support.programs import run
from tests.support.stores import MINUTE, counts, writing


def table_of(path):
    with open(path, "rb") as file:
        return read_symbols(ElfFile(file))


def build_at(path):
    with open(path, "rb") as file:
        return build_of(file)


def functions_of(path):
    """The start and size of each function by its raw name, according to nm."""
    lines = (line.split() for line in run("llvm-nm", "-S", "--defined-only", path).splitlines())
    return {
        name: (int(start, 16), int(size, 16)) for start, size, kind, name in lines if kind in "tTW"
    }


def file_offset(path, elf_address):
    """According to readelf."""
    for line in re.findall(r"LOAD +(.*)", run("readelf", "-lW", path)):
        offset, start, _, size = (int(word, 16) for word in line.split()[:4])
        if start <= elf_address < start + size:
            return elf_address - start + offset
    raise AssertionError(f"{elf_address:#x} is not in {path}")


def without_section_headers(path):
    """As sstrip leaves a file."""
    data = bytearray(path.read_bytes())
    is_64_bit = data[4] == 2
    table_at, counts_at = (
        (slice(40, 48), slice(60, 64)) if is_64_bit else (slice(32, 36), slice(48, 52))
    )
    for field in (table_at, counts_at):
        data[field] = bytes(len(data[field]))
    path.write_bytes(data)
    return path


def store_samples(session_dir, path, samples, **other_events):
    """Samples of cpu-clock by ELF address, as if taken just now, with the symbols kept."""
    now = time.time_ns()
    events = {"cpu-clock": samples} | other_events
    with writing(session_dir) as store:
        packed = kept.compress(table_of(path).to_bytes())
        image = Image(str(path), build_at(path), kept.store(store.root, lambda: [packed]))
        store.begin(*events, at=now)
        series = {}
        for event, at in events.items():
            offsets = {file_offset(path, address): n for address, n in sorted(at.items())}
            series |= counts(image, offsets, event=event, start=now)
        store.flush(series, at=now + MINUTE)
