"""Puts real binaries into stores at known addresses, and asks binutils about the same ones."""

import os
import re
import shutil
from pathlib import Path

from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.elf.file import ElfFile
from opcore.model.images import Image
from opcore.store import kept
from tests.support.binaries import build_at as build_id
from tests.support.binaries import table_of
from tests.support.programs import WORKLOADS, compile_c, run
from tests.support.stores import counts, writing


def functions_of(path):
    """The start and size of each function, according to nm."""
    found = re.findall(r"(?m)^(\w+) (\w+) [tTwW] ([^@\s]+)", run("nm", "-S", path))
    return {name: (int(start, 16), int(size, 16)) for start, size, name in found}


def offset_of(table, elf_address):
    segment = next(s for s in table.segments if 0 <= elf_address - s.elf_address < s.size)
    return elf_address - segment.elf_address + segment.file_offset


def split(binary, debug_file, *, link=False):
    """Move a binary's symbols and DWARF to a file of their own."""
    Path(debug_file).parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", binary, debug_file)
    run("strip", binary)
    if link:
        run("objcopy", f"--add-gnu-debuglink={debug_file}", binary)
    return Path(debug_file)


def move(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(source, target))


class Sampled:
    """A store with one sample at each offset of one image, and what the daemon keeps of it."""

    def __init__(self, store, path, build, offsets, table=None, binary=None):
        self.store = str(store)
        self.warnings = []
        with writing(store) as writer:

            def keep(content):
                return kept.store(writer.root, lambda: [kept.compress(content)])

            symbols = None if table is None else keep(table.to_bytes())
            self.image = Image(str(path), build, symbols, binary and keep(binary))
            writer.begin()
            writer.flush(counts(self.image, dict.fromkeys(sorted(offsets), 1)))

    def namer(self, **options):
        names = ("image_path", "debug_file", "debug_dir", "root", "vmlinux")
        self.warnings.clear()
        self.symbolizer = Symbolizer(Search.of(**dict.fromkeys(names) | options), self.warnings)
        return self.symbolizer.namer_for(self.store, self.image)

    def files(self):
        return self.symbolizer.files_for(self.store, self.image)

    def search_log(self):
        return "\n".join(self.symbolizer.search_logs()[self.image])


class SampledBinary(Sampled):
    """`keep` is the option of that name."""

    def __init__(self, store, path, elf_addresses, keep="symbols"):
        table = table_of(path)
        self.offsets = [offset_of(table, address) for address in elf_addresses]
        content = Path(path).read_bytes() if keep == "binaries" else None
        kept_table = None if keep == "none" else table
        super().__init__(store, path, build_id(path), self.offsets, kept_table, content)


def addr2line(path, addresses, functions="-f", *, program="addr2line"):
    """For each address, its frames as (function, file, line), innermost first."""
    text = run(program, "-ai", functions, "-e", path, input="".join(f"{a:#x}\n" for a in addresses))
    answers = []
    for block in re.split(r"(?m)^0x[0-9a-f]+\n", text)[1:]:
        lines = block.splitlines()
        answers.append([])
        for function, place in zip(lines[::2], lines[1::2], strict=True):
            file, line = re.fullmatch(r"(.*):(\d+|\?)( \(discr.*)?", place).group(1, 2)
            answers[-1].append((function, os.path.normpath(file), int(line.replace("?", "0"))))
    return answers


def label(path, name):
    """The address of a label, which in a relocatable file counts from its section."""
    return int(re.search(rf"(?m)^(\w+) \w {name}$", run("nm", path))[1], 16)


def marked(marker):
    """The file and line of tests/workloads/inlined.* that carry a comment."""
    for path in (WORKLOADS / "inlined.c", WORKLOADS / "inlined.h"):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if line.endswith(f"/* {marker} */"):
                return str(path), number
    raise LookupError(marker)


def line_at(namer, offset):
    """Return `file:line` of an offset, or `??:0`."""
    places = namer.places(offset, with_functions=False)
    return f"{places[0].file}:{places[0].line}" if places and places[0].file else "??:0"


def inlined_at(namer, offset):
    """Return the innermost inlined function at an offset, or else the symbol."""
    inner = namer.places(offset, with_functions=True)[:-1]
    return inner[0].function if inner else namer.function_at(offset).name


def line_of(marker):
    return "{}:{}".format(*marked(marker))


def frames_in_header():
    functions = {"innermost": "HEADER", "middle": "MIDDLE", "outer": "OUTER"}
    return [frame_at(function, marker) for function, marker in functions.items()]


def frame_at(function, marker):
    """The SourceLocation of a marked line, in a function that is defined in the same file."""
    file, line = marked(marker)
    return function, file, line, file


def overwrite_section(path, name, change):
    """Replace a section's bytes by what `change` makes of them, which must be as long."""
    with open(path, "r+b") as file:
        elf = ElfFile(file)
        section = elf.section(name)
        content = change(elf.contents(section))
        assert len(content) == section.size
        file.seek(section.file_offset)
        file.write(content)


class Stripped(SampledBinary):
    """inlined.c, stripped, with one sample in its header. Its debug file is in no usual place."""

    def __init__(self, folder, *flags, link=False, keep="symbols"):
        self.path = compile_c(folder / "bin" / "app", "inlined.c", *flags)
        self.address = label(self.path, "in_header")
        self.debug_file = split(self.path, folder / "elsewhere" / "app.debug", link=link)
        super().__init__(folder / "store", self.path, [self.address], keep)
        (self.offset,) = self.offsets

    def is_named(self, **options):
        """Either rightly or not at all."""
        namer = self.namer(**options)
        names = namer.function_at(self.offset).name, line_at(namer, self.offset)
        if names == ("outer", line_of("HEADER")):
            return True
        assert names[0].startswith("app+0x")
        assert names[1] == "??:0"
        return False
