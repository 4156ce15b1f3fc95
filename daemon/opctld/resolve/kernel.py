"""Maps the kernel, its modules and BPF programs for the drain, and keeps their symbols."""

import functools
import itertools
import logging
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from opcollect import bpf
from opcollect.drain.drain import Drain
from opcollect.drain.files import Kind
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore import kallsyms
from opcore.kallsyms import Kallsyms, Module
from opcore.model.images import KERNEL_IMAGE, Image
from opcore.settings import Settings
from opcore.store import kept
from opcore.symboltable import SymbolTable
from opcore.units import SECOND_NS
from opctld.resolve.images import Images
from opctld.resolve.worker_pool import WorkerPool

log = logging.getLogger(__name__)

# With the cpuidle section, where a CPU with nothing to do takes its interrupts.
_IDLE_FUNCTION = re.compile(
    r"(do_idle|cpu_startup_entry|cpuidle_(enter|enter_state|idle_call)|arch_cpu_idle|cpu_do_idle"
    r"|default_idle(_call)?|(pv_)?native_safe_halt|acpi_(safe_halt|idle_do_entry|idle_enter)"
    r"|intel_idle\w*|mwait_idle\w*|poll_idle|cpu_idle_poll|xen_safe_halt)(\..*)?"
)
# Two deep, since a walk by frame pointers can miss the innermost caller.
_LOADER_FUNCTIONS = ("load_elf_binary", "search_binary_handler", "bprm_execve")
# How long after its unloading a module's last samples may still ask for its symbols.
_LINGER_NS = 60 * SECOND_NS
_FOR_EVER = 2**64
# For samples at addresses that changed hands while nobody was looking.
_UNKNOWN_MODULE = Image("[unknown module]")


@dataclass(eq=False)
class _Piece:
    """The kernel's text, or one loading of a module."""

    serial: int
    image: Image
    start: int
    end: int
    symbols: bytes | None = None  # Compressed. It goes to the store only if it is sampled.
    # Its mappings that began before this time held nothing else.
    vouched_until: int = 0
    unloaded_at: int | None = None
    unresolved: list[UnresolvedMapping] = field(default_factory=list)


class KernelTracker:
    """All of its work runs in one lane, so a ticket is resolved after the scan that it needs.

    No perf record tells of a module, so the drain may count samples under one that has just been
    replaced. A module's tickets therefore wait for the next look, at the latest that of the flush.
    It ends the mapping, begins another, and only then checks that the module is still there.
    """

    def __init__(self, drain: Drain, images: Images) -> None:
        self.settings = Settings()
        self._drain = drain
        self._images = images
        self._errands = WorkerPool("kernel", timeout_seconds=60)
        self._serials = itertools.count(1)
        self._pieces: dict[int, _Piece] = {}
        self._loaded: dict[Module, _Piece] = {}
        self._announced: deque[str] = deque()
        self._looked_at = 0

    def scan(self) -> None:
        self._errands.submit(None, self._scan)

    def refresh(self, changes: Iterable[tuple[str, str]] = ()) -> None:
        """Catch up with modules. `changes` are the kernel's announcements, if it made any."""
        self._announced.extend(name for action, name in changes if action == "add")
        self._errands.submit(None, self._refresh)

    def identify(self, source: Source, tickets: list[UnresolvedMapping]) -> None:
        self._errands.submit(None, functools.partial(self._identify, source, tickets))

    def wait(self) -> None:
        """Finish the work so far, and resolve every ticket."""
        self._errands.submit(None, self._refresh_for_tickets)
        self._errands.wait()

    def _scan(self) -> None:
        self._follow_modules()
        symbols = kallsyms.read_kallsyms()
        start, end = symbols.landmarks.get(b"_stext"), symbols.landmarks.get(b"_etext")
        if not start or not end:
            log.info("kernel addresses are hidden (kernel.kptr_restrict), so they get no names")
            return
        piece = self._add(Image(KERNEL_IMAGE, kallsyms.kernel_build_id()), 0, start, end)
        piece.symbols, piece.vouched_until = kept.compress(symbols.text.to_bytes()), _FOR_EVER
        self._drain.kernel.set_idle_loop(_idle_loop(symbols, start))
        self._drain.kernel.set_program_loader(_program_loader(symbols, start))
        self._name_modules(symbols)
        self._map_bpf_programs(symbols)

    def _map_bpf_programs(self, symbols: Kallsyms) -> None:
        """Those that are here already. The drain learns of later ones from perf records."""
        lengths = bpf.function_lengths()
        for start, _, name in symbols.outside.get("bpf", ()):
            if length := lengths.get(start):
                self._make_way(start)
                self._drain.kernel.map(Kind.BPF, name, length, 0, start, start + length)

    def _refresh(self) -> None:
        self._follow_modules()
        if any(piece.symbols is None for piece in self._loaded.values()):
            self._name_modules(kallsyms.read_kallsyms(with_text=False))
        for piece in list(self._pieces.values()):
            self._settle(piece)
            if piece.unloaded_at and self._looked_at > piece.unloaded_at + _LINGER_NS:
                del self._pieces[piece.serial]

    def _refresh_for_tickets(self) -> None:
        if any(piece.unresolved for piece in self._loaded.values()):
            self._refresh()

    def _follow_modules(self) -> None:
        now = time.monotonic_ns()
        sampled = [piece for piece in self._loaded.values() if piece.unresolved]
        for piece in sampled:
            self._map(piece, now)
        modules = kallsyms.loaded_modules()
        announced = {self._announced.popleft() for _ in range(len(self._announced))}
        # Such a module came and went between two looks, and may have been anywhere.
        missed_one = bool(announced - {module.name for module in modules})
        arrived = [module for module in modules if module not in self._loaded]
        gone = [self._loaded.pop(module) for module in self._loaded.keys() - set(modules)]

        for piece in gone:
            piece.unloaded_at = now
            self._drain.kernel.unmap(now, piece.start, piece.end)
            is_reused = any(piece.start < m.start + m.size and m.start < piece.end for m in arrived)
            if not is_reused and not missed_one:
                piece.vouched_until = now
        for piece in sampled:
            if piece.unloaded_at is None:
                piece.vouched_until = now
        # A new module's addresses were free at the last look, unless something has left since.
        since = now if gone or missed_one else self._looked_at
        for module in arrived:
            later = (other.start for other in modules if other.start > module.start)
            end = min([module.start + module.size, *later])
            image = Image(f"[{module.name}]", kallsyms.module_build_id(module.name))
            self._make_way(module.start)
            self._loaded[module] = self._add(image, since, module.start, end)
        self._looked_at = now

    def _name_modules(self, symbols: Kallsyms) -> None:
        unnamed = [module for module, piece in self._loaded.items() if piece.symbols is None]
        tables = {module: symbols.module_table(module) for module in unnamed}
        # A listing that was made during a change may skip symbols, or hold a successor's.
        if set(kallsyms.loaded_modules()) != self._loaded.keys():
            return
        for module, table in tables.items():
            piece = self._loaded[module]
            piece.symbols = kept.compress(table.to_bytes())
            if table:
                self._shorten(piece, piece.start + table[len(table) - 1].end)

    def _make_way(self, start: int) -> None:
        """Since Linux 6.4 a module's size is that of several regions, and overstates its text."""
        for piece in self._loaded.values():
            self._shorten(piece, start)

    def _shorten(self, piece: _Piece, end: int) -> None:
        if piece.start < end < piece.end:
            self._drain.kernel.unmap(0, end, piece.end)
            piece.end = end

    def _add(self, image: Image, since: int, start: int, end: int) -> _Piece:
        piece = _Piece(next(self._serials), image, start, end)
        self._pieces[piece.serial] = piece
        self._map(piece, since)
        return piece

    def _map(self, piece: _Piece, since: int) -> None:
        name = os.fsencode(piece.image.path)
        self._drain.kernel.map(Kind.KERNEL, name, piece.serial, since, piece.start, piece.end)

    def _identify(self, source: Source, tickets: list[UnresolvedMapping]) -> None:
        if source.kind == Kind.BPF:
            table = SymbolTable()
            table.append(0, source.inode, source.name)  # Its serial is its length.
            self._resolve(tickets, Image("[bpf]"), kept.compress(table.to_bytes()))
        elif piece := self._pieces.get(source.inode):
            piece.unresolved += tickets
            self._settle(piece)

    def _settle(self, piece: _Piece) -> None:
        """Resolve the piece's tickets, but for those that must wait for another look."""
        vouched = [ticket for ticket in piece.unresolved if ticket.mapped_at < piece.vouched_until]
        piece.unresolved = [t for t in piece.unresolved if t.mapped_at >= piece.vouched_until]
        self._resolve(vouched, piece.image, piece.symbols)
        if piece.unloaded_at:
            self._resolve(piece.unresolved, _UNKNOWN_MODULE, None)
            piece.unresolved = []

    def _resolve(
        self, tickets: list[UnresolvedMapping], image: Image, symbols: bytes | None
    ) -> None:
        if not tickets:
            return
        if symbols and self.settings.keep != "none" and len(symbols) <= self.settings.keep_limit:
            image = self._images.keep(image, lambda: [symbols])
        numbers = [ticket.number for ticket in tickets]
        self._drain.unresolved.resolve(numbers, self._images.number_of(image))


def _program_loader(symbols: Kallsyms, start: int) -> list[tuple[int, int]]:
    return [
        (start + symbol.start, start + symbol.end)
        for name in _LOADER_FUNCTIONS
        for symbol in symbols.text.with_name_containing(name.encode())
        if symbol.name.partition(".")[0] == name
    ]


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
