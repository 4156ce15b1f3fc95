"""Lays out the recorded kernel and its modules for the drain, and finds their symbols."""

import functools
import os
import re

from opcollect.drain.files import Kind
from opcollect.drain.kernel import KernelSpace
from opcollect.drain.unresolved import Source
from opcollect.perfdata.header import Header
from opcollect.perfdata.inodes import open_regular
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.processes import KERNEL_TEXT, Mapping
from opcollect.perfdata.sink import Sink
from opcollect.perfdata.survey import NEVER, Survey
from opcore import kallsyms
from opcore.kallsyms import Kallsyms
from opcore.model.images import KERNEL_IMAGE, Image
from opcore.symboltable import SymbolTable

_MODULE = re.compile(rb"\[([\w-]+)\]|/.*/([\w-]+)\.ko(?:\.\w+)?")
_X86 = re.compile(r"x86_64|i\d86")


class Kernel:
    def __init__(self, header: Header, survey: Survey, origin: Origin, sink: Sink) -> None:
        self._header, self._origin, self._sink = header, origin, sink
        # With kernel.kptr_restrict, perf saw no addresses.
        seen = [m for m in survey.kernel_mappings if m.length and (m.start or m.file_offset)]
        seen.sort(key=lambda mapping: mapping.start)
        self._text = next((m for m in seen if m.file.name.startswith(KERNEL_TEXT)), None)
        self._modules = [m for m in seen if m.start and _MODULE.fullmatch(m.file.name)]

    def lay_out(self, space: KernelSpace) -> None:
        """Map the kernel's text and modules. A module's serial is its index; the text's is next."""
        if text := self._text:
            start = text.file_offset + (self._distance_to_stext() or 0)
            end = min(text.start + text.length, NEVER)
            space.map(
                Kind.KERNEL, KERNEL_IMAGE.encode(), len(self._modules), 0, min(start, end), end
            )
        # In order of address, since a size can overstate the text and reach into the next module.
        for serial, module in enumerate(self._modules):
            end = min(module.start + module.length, NEVER)
            space.map(Kind.KERNEL, module.file.name, serial, 0, module.start, end)

    def identify(self, source: Source) -> Image:
        if source.kind == Kind.BPF:
            table = SymbolTable()
            table.append(0, source.inode, source.name)  # Its serial is its length.
            return self._sink.keep_symbols(Image("[bpf]"), table)
        if source.inode < len(self._modules):
            return self._identify_module(self._modules[source.inode])
        if self._distance_to_stext() is None:
            return Image(KERNEL_IMAGE)  # Or a vmlinux would give each address a neighbour's name.
        image = Image(KERNEL_IMAGE, self._build_id)
        return self._sink.keep_symbols(image, self._symbols.text) if self._symbols.text else image

    @functools.cached_property
    def is_running(self) -> bool:
        """Whether the recording is of this very boot, which is all there is without build IDs."""
        if not self._origin.is_this_boot:
            return False
        if self._text is None:
            return True
        return self._running.landmarks.get(self._anchor) == self._text.file_offset

    @property
    def _anchor(self) -> bytes:
        return self._text.file.name.removeprefix(KERNEL_TEXT) if self._text else b""

    @functools.cached_property
    def _running(self) -> Kallsyms:
        return kallsyms.read_kallsyms()

    @functools.cached_property
    def _build_id(self) -> str | None:
        recorded = self._recorded_build_id(self._text, KERNEL_TEXT) if self._text else None
        if recorded is None:  # perf names the kernel by its vmlinux, if it found one.
            names = (n for n in self._header.build_ids if b"vmlinux" in os.path.basename(n))
            recorded = self._recorded_build_id(None, next(names, KERNEL_TEXT))
        return recorded or (kallsyms.kernel_build_id() if self.is_running else None)

    @functools.cached_property
    def _symbols(self) -> Kallsyms:
        if self._build_id is None:
            return Kallsyms()
        for path in self._origin.cached(self._build_id, "kallsyms"):
            if (descriptor := open_regular(path)) is not None:
                with open(descriptor, "rb") as lines:
                    if (cached := kallsyms.parse_kallsyms(lines)).text:
                        return cached
        return self._running if self._build_id == kallsyms.kernel_build_id() else Kallsyms()

    def _distance_to_stext(self) -> int | None:
        """Return how far _stext lies beyond the symbol that perf counts from, if that is known.

        Stored offsets count from _stext, and perf's from _text. Only on x86 are the two equal.
        """
        if self._anchor == b"_stext" or (
            self._anchor == b"_text" and _X86.fullmatch(self._header.machine)
        ):
            return 0
        anchor, start = map(self._symbols.landmarks.get, (self._anchor, b"_stext"))
        return start - anchor if anchor and start and start >= anchor else None

    def _recorded_build_id(self, mapping: Mapping | None, name: bytes) -> str | None:
        if mapping and mapping.file.build_id:
            return mapping.file.build_id
        listed = self._header.build_ids.get(name, ())
        return next(iter(listed)) if len(listed) == 1 else None

    def _identify_module(self, mapping: Mapping) -> Image:
        spelt = _MODULE.fullmatch(mapping.file.name)
        assert spelt
        name = (spelt[1] or spelt[2]).decode().replace("-", "_")
        image = Image(f"[{name}]", self._recorded_build_id(mapping, mapping.file.name))
        loaded = next((m for m in kallsyms.loaded_modules() if m.name == name), None)
        # The layout of its sections is the kernel's work, so that must be the same build too.
        if loaded is None or self._build_id != kallsyms.kernel_build_id():
            return image
        build_id = kallsyms.module_build_id(name)
        if image.build is None and loaded.start == mapping.start and self.is_running:
            image = image._replace(build=build_id)
        if image.build is None or image.build != build_id:
            return image
        return self._sink.keep_symbols(image, self._running.module_table(loaded))
