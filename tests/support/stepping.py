"""Judges the drain's stacks, with real tables, by those that a single-stepped program truly had."""

import functools
import os
import struct
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from opcollect.unwind.builder import build_table
from opcollect.unwind.rules import NATIVE
from opcore.elf.file import ElfFile
from tests.support import replay
from tests.support.unwinding import REGISTERS, Unwinder, chain

WORKLOADS = Path(__file__).parent.parent / "workloads"
_PID = 7
_RED_ZONE_BYTES = 128
_ABI_64 = 2
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "MKL_THREADING_LAYER": "sequential"}


@dataclass
class Verdict:
    """How the samples came out. `truncated` counts them by the file and offset where they ended."""

    samples: int = 0
    whole: int = 0
    wrong: list = field(default_factory=list)
    truncated: Counter = field(default_factory=Counter)
    files: Counter = field(default_factory=Counter)


def mkl_runtime() -> Path | None:
    return next(Path(sys.prefix, "lib").glob("libmkl_rt.so*"), None)


class Stepper:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self._build("cc", "stepper.c", "stepper")
        self._build("c++", "stepped.cpp", "stepped", "-ldl")

    def _build(self, compiler: str, source: str, name: str, *flags: str) -> Path:
        command = [compiler, "-O1", WORKLOADS / source, *flags, "-o", self.folder / name]
        subprocess.run(command, check=True)
        return self.folder / name

    def library_without_tables(self, compiler: str, *flags: str) -> Path:
        name = "".join((compiler, *flags, ".so"))
        bare = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-shared", "-fPIC")
        return self._build(compiler, "shapes.c", name, *bare, *flags)

    def judge(
        self,
        *arguments: object,
        scale: int = 1,
        steps: int = 200_000,
        visits: int = 1,
        environment: dict[str, str] | None = None,
    ) -> Verdict:
        """Step through a workload of stepped.cpp. `arguments` are its name and its library."""
        workload, *library = arguments
        output = self.folder / "samples"
        command = [self.folder / "stepper", output, steps, visits, self.folder / "stepped"]
        command += [workload, scale, *library]
        subprocess.run(
            list(map(str, command)), check=True, env=os.environ | _ONE_THREAD | (environment or {})
        )
        try:
            return _replay(_samples(output), _mappings(output.with_suffix(".maps")))
        finally:
            output.unlink()


def _samples(path):
    with open(path, "rb") as file:
        while header := file.read(24):
            registers, callers, words = (file.read(8 * n) for n in struct.unpack("3Q", header))
            yield memoryview(registers).cast("Q"), memoryview(callers).cast("Q"), words


def _mappings(path):
    found = []
    for line in path.read_text().splitlines():
        span, permissions, offset, _, _, *name = line.split(maxsplit=5)
        if "x" in permissions and name and name[0].startswith("/"):
            start, end = (int(part, 16) for part in span.split("-"))
            found.append((start, end, int(offset, 16), name[0]))
    return found


@functools.cache
def _table_of(path):
    with open(path, "rb") as file:
        return build_table(ElfFile(file))


class _Tables:
    """Builds a file's table when the drain first asks for it."""

    def __contains__(self, path):
        return bool(_table_of(path))

    def __getitem__(self, path):
        return _table_of(path)


def _replay(samples, mappings):
    machine, verdict = Unwinder(_Tables(), NATIVE), Verdict()
    machine.processes[0].write(replay.execute(1, _PID))
    for inode, (start, end, offset, name) in enumerate(mappings, 1):
        record = replay.mmap(2, _PID, start, end - start, name, offset=offset, inode=inode)
        machine.processes[0].write(record)

    @functools.cache
    def place(address):
        found = (
            (name, address - a + offset) for a, b, offset, name in mappings if a <= address < b
        )
        return next(found, None)

    outermost = None
    for registers, callers, stack in samples:
        pc = registers[REGISTERS[NATIVE].index("pc")]
        if not place(pc):
            continue  # The vDSO.
        machine.samples[0].write(_record(pc, registers, stack[_RED_ZONE_BYTES:]))
        ((is_whole, leaf, *frames),) = machine.stacks()
        truth = [place(address - 1) for address in callers]
        if not truth and outermost is None:
            continue  # It is on its way back to main, from before the shadow stack began.
        if outermost is None:
            outermost = frames[len(truth) :]
            assert is_whole
        verdict.samples += 1
        verdict.files[os.path.basename(leaf[0])] += 1
        truth += outermost
        if frames != (truth if is_whole else truth[: len(frames)]):
            verdict.wrong.append((leaf, frames, truth))
        elif is_whole:
            verdict.whole += 1
        else:
            verdict.truncated[[leaf, *frames][-1]] += 1
    return verdict


def _record(pc, registers, stack):
    """Return a sample as perf would write it. Its copy starts at the stack pointer."""
    head = replay.sample(9, _PID, pc, extras=[*chain(), _ABI_64, *registers, len(stack)])
    return replay.record(9, replay.USER, head[8:] + stack + struct.pack("Q", len(stack)))
