"""Links small files from assembly, and asks the drain where their tables find a caller."""

import subprocess

from opcollect.unwind.builder import build_table
from opcollect.unwind.rules import Architecture
from opcore.elf.file import ElfFile
from opcore.elf.symbols import read_symbols
from tests.support.replay import execute, mmap
from tests.support.unwinding import Unwinder, user_sample

PID, BASE, MARKS = 7, 0x1000_0000, 0x7000_0000
WORDS = 256
X86_64, ARM64 = Architecture.X86_64, Architecture.ARM64


class Prober:
    """Each word of its stack is an address in a file with no table, and so names its own place."""

    def __init__(self, path, architecture):
        with open(path, "rb") as file:
            elf = ElfFile(file)
            table = build_table(elf)
            self.machine = Unwinder({"/file": table} if table else {}, architecture)
            (code,) = elf.code_segments()
            self.symbols = {symbol.name: symbol for symbol in read_symbols(elf)}
        self.architecture = architecture
        self.machine.processes[0].write(
            execute(1, PID),
            mmap(2, PID, BASE + code.elf_address, code.size, "/file", offset=code.file_offset),
            mmap(3, PID, MARKS, 0x10000, "/marks", inode=2),
        )

    def callers(self, elf_address, words=None, **registers):
        """Whether the stack is whole, and its frames beyond the first."""
        words = words or [MARKS + 1 + 8 * index for index in range(WORDS)]
        record = user_sample(9, PID, BASE + elf_address, words, self.architecture, **registers)
        self.machine.samples[0].write(record)
        ((is_whole, _, *frames),) = self.machine.stacks()
        return is_whole, frames

    def return_address_at(self, elf_address, **registers):
        """How far above the stack pointer it was found."""
        _, frames = self.callers(elf_address, **registers)
        return frames[0][1] if frames else None


def linked(folder, architecture, source, *flags):
    target = {X86_64: "x86_64", ARM64: "aarch64"}[architecture]
    command = ["clang", f"--target={target}-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared"]
    command += [*flags, "-x", "assembler", "-", "-o", folder / "file"]
    subprocess.run(command, input=source.replace(";", "\n"), text=True, check=True)
    return Prober(folder / "file", architecture)


def function(name, body):
    return f".globl {name}; .type {name}, %function; {name}:; {body}; .size {name}, . - {name};"
