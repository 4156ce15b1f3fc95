"""A kept symbol table. An inspector that a hostile binary has taken over could write any."""

from opcore.symboltable import Segment, SymbolTable


def seeds():
    table = SymbolTable([Segment(0x1000, 0x1000, 0x401000)], {"machine": "EM_X86_64"})
    for start, size, name in ((0x401000, 64, b"main"), (0x401010, 8, b""), (0x401100, 9, b"mai")):
        table.append(start, size, name)
    yield table.to_bytes()


def check(data):
    try:
        table = SymbolTable.from_bytes(data)
    except ValueError:
        return
    for offset in (0, 0x1000, 0x1014, 0x1108, 2**64 - 1):
        address = table.elf_address(offset)
        if address is not None and (symbol := table.find(address)):
            assert symbol.start <= address < symbol.end
    for count, _ in enumerate(table.with_name_containing(b"ai")):
        assert count < len(table)
