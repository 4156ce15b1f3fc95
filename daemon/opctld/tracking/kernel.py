"""Maps the kernel, its modules and BPF programs for the drain, and keeps their symbols."""

import functools
import itertools
import logging
import mmap
import os
import re
import time
from dataclasses import dataclass

from opcore import kallsyms
from opcore.kallsyms import Kallsyms, Module
from opcore.settings import Settings
from opcore.store import kept
from opcore.store.samplefile import Image
from opcore.symboltable import SymbolTable
from opcore.units import SECOND_NS
from opctld.drain.drain import Drain
from opctld.drain.files import Kind
from opctld.drain.tickets import Source, Ticket
from opctld.tracking.errands import Errands
from opctld.tracking.images import Images

log = logging.getLogger(__name__)

# With the cpuidle section, where a CPU with nothing to do takes its interrupts.
_IDLE_FUNCTION = re.compile(
    r"(do_idle|cpu_startup_entry|cpuidle_(enter|enter_state|idle_call)|arch_cpu_idle|cpu_do_idle"
    r"|default_idle(_call)?|(pv_)?native_safe_halt|acpi_(safe_halt|idle_do_entry|idle_enter)"
    r"|intel_idle\w*|mwait_idle\w*|poll_idle|cpu_idle_poll|xen_safe_halt)(\..*)?"
)
# How long after its unloading a module's last samples may still ask for its symbols.
_LINGER_NS = 60 * SECOND_NS


@dataclass
class _Piece:
    image: Image
    start: int
    end: int
    symbols: bytes | None = None  # Compressed. It goes to the store only if it is sampled.
    unloaded_at: int | None = None


class KernelTracker:
    """All of its work runs in one lane, so a ticket is resolved after the scan that it needs."""

    def __init__(self, drain: Drain, images: Images) -> None:
        self.settings = Settings()
        self._drain = drain
        self._images = images
        self._errands = Errands("kernel", patience_seconds=60)
        self._serials = itertools.count(1)
        self._pieces: dict[int, _Piece] = {}
        self._loaded: dict[tuple[Module, str | None], _Piece] = {}
        self._checked_at = 0
        self._foreign_starts: list[int] = []

    def scan(self) -> None:
        self._errands.submit(None, self._scan)

    def refresh(self, changes: list[tuple[str, str]] | None = None) -> None:
        """Catch up with modules. `changes` are the kernel's announcements, if it made any."""
        self._errands.submit(None, functools.partial(self._refresh, changes or []))

    def identify(self, source: Source, tickets: list[Ticket]) -> None:
        self._errands.submit(None, functools.partial(self._identify, source, tickets))

    def wait(self) -> None:
        self._errands.wait()

    def _scan(self) -> None:
        symbols = kallsyms.read_kallsyms()
        start, end = symbols.landmarks.get(b"_stext"), symbols.landmarks.get(b"_etext")
        if not start or not end:
            log.info("kernel addresses are hidden (kernel.kptr_restrict), so they get no names")
            return
        piece = self._map(Image(kallsyms.KERNEL_IMAGE, kallsyms.kernel_build_id()), 0, start, end)
        piece.symbols = kept.compress(symbols.text.to_bytes())
        self._drain.kernel.set_idle_loop(_idle_loop(symbols, start))
        programs = sorted(symbols.outside.get("bpf", ()))
        self._foreign_starts = [address for address, _, _ in programs]
        self._refresh([], symbols)
        # Only records give a program's length, so trust an older one within its page.
        for (address, _, name), following in itertools.zip_longest(
            programs, self._foreign_starts[1:]
        ):
            end = (address | (mmap.PAGESIZE - 1)) + 1
            end = min(end, following or end)
            self._drain.kernel.map(Kind.BPF, name, end - address, 0, address, end)

    def _refresh(self, changes: list[tuple[str, str]], symbols: Kallsyms | None = None) -> None:
        now = time.monotonic_ns()
        modules = kallsyms.loaded_modules()
        removed = {name for action, name in changes if action == "remove"}
        # Reading every module's build ID is worth it only where one may have been swapped.
        builds = {module: build for module, build in self._loaded if module.name not in removed}
        present = [
            (module, builds[module] if module in builds else kallsyms.module_build_id(module.name))
            for module in modules
        ]
        gone = self._loaded.keys() - set(present)
        for key in gone:
            piece = self._loaded.pop(key)
            piece.unloaded_at = now
            # It went at some time since the last look. If it is overwritten too, by a module
            # that is here now, nothing tells their samples apart.
            is_reused = any(piece.start < m.start + m.size and m.start < piece.end for m in modules)
            self._drain.kernel.unmap(self._checked_at if is_reused else now, piece.start, piece.end)
        # A new module's addresses were free at the last look, unless something has left since.
        since = now if gone or removed else self._checked_at
        starts = [module.start for module in modules] + self._foreign_starts
        arrived = [key for key in present if key not in self._loaded]
        for module, build in arrived:
            # Since Linux 6.4 a module's size is that of several regions, and overstates its text.
            end = min([module.start + module.size, *(s for s in starts if s > module.start)])
            image = Image(f"[{module.name}]", build)
            self._loaded[module, build] = self._map(image, since, module.start, end)
        self._checked_at = now
        if arrived:
            symbols = symbols or kallsyms.read_kallsyms(with_text=False)
            for module, build in arrived:
                # Those symbols are another build's if the module was swapped meanwhile.
                if kallsyms.module_build_id(module.name) in (build, None):
                    table = symbols.module_table(module)
                    self._loaded[module, build].symbols = kept.compress(table.to_bytes())
        for serial, piece in list(self._pieces.items()):
            if piece.unloaded_at and now > piece.unloaded_at + _LINGER_NS:
                del self._pieces[serial]

    def _map(self, image: Image, since: int, start: int, end: int) -> _Piece:
        serial = next(self._serials)
        piece = self._pieces[serial] = _Piece(image, start, end)
        self._drain.kernel.map(Kind.KERNEL, os.fsencode(image.path), serial, since, start, end)
        return piece

    def _identify(self, source: Source, tickets: list[Ticket]) -> None:
        if source.kind == Kind.BPF:
            table = SymbolTable()
            table.append(0, source.inode, source.name)  # Its serial is its length.
            image, symbols = Image("[bpf]"), kept.compress(table.to_bytes())
        elif piece := self._pieces.get(source.inode):
            image, symbols = piece.image, piece.symbols or b""
        else:
            return
        if symbols and self.settings.keep != "none":
            image = self._images.keep(image, lambda: [symbols])
        numbers = [ticket.number for ticket in tickets]
        self._drain.tickets.resolve(numbers, self._images.number_of(image))


def _idle_loop(symbols: Kallsyms, text_start: int) -> list[tuple[int, int]]:
    section = [symbols.landmarks.get(b"__cpuidle_text_" + edge, 0) for edge in (b"start", b"end")]
    functions = (
        symbol
        for hint in (b"idle", b"safe_halt", b"cpu_startup")
        for symbol in symbols.text.with_name_containing(hint)
        if _IDLE_FUNCTION.fullmatch(symbol.name)
    )
    ranges = {(text_start + start, text_start + end) for start, end, _ in functions}
    return [(section[0], section[1]), *ranges]
