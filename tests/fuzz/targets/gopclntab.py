"""The reader of a Go program's .gopclntab, and the unwind rules that are made from it."""

import io
import itertools

from opcollect.support import Lock
from opcollect.unwind import go
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture
from opcollect.unwind.tables import Tables
from opcore.elf.file import DamagedElf, ElfFile
from opcore.elf.gopclntab import TOP_FRAME, WRITES_SP, go_functions
from opcore.symboltable import Segment
from tests.support.golang import ARM64, MAGIC, X86_64, Function, go_file

_FUNCTIONS = (
    Function("runtime.goexit", ((8, 0),), TOP_FRAME),
    Function("runtime.mcall", flags=WRITES_SP),
    Function("main.main", ((4, 0), (20, 4096), (4, 0))),
)


def seeds():
    for version, machine in itertools.product(MAGIC, (X86_64, ARM64)):
        yield go_file(_FUNCTIONS, version, machine)


def check(data):
    try:
        elf = ElfFile(io.BytesIO(data))
        functions = go_functions(elf)
    except DamagedElf:
        return
    for function, following in itertools.pairwise(functions):
        assert function.start < function.start + function.size <= following.start
    architecture = Architecture.X86_64 if elf.machine == "EM_X86_64" else Architecture.ARM64
    rows = Rows(architecture, [Segment(0, len(data), 0)])
    go.infer_rules(elf, rows)
    tables = Tables(Lock())
    assert tables.put(rows.pack()) in tables
