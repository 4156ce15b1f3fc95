"""Maps the kernel, its modules and BPF programs for the drain, and keeps their symbols.

On a kernel without PERF_RECORD_KSYMBOL, BPF programs that are loaded later get no names.
"""

import functools
import itertools
import logging
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from opcollect.bpf import functions as bpf_functions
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
from opctld.resolve.worker_pool import FLUSH_IDLE_SECONDS, WorkerPool

log = logging.getLogger(__name__)

# With the cpuidle section, where a CPU with nothing to do takes its interrupts.
_IDLE_FUNCTION = re.compile(
    r"(do_idle|cpu_startup_entry|cpuidle_(enter|enter_state|idle_call)|arch_cpu_idle|cpu_do_idle"
    r"|default_idle(_call)?|(pv_)?native_safe_halt|acpi_(safe_halt|idle_do_entry|idle_enter)"
    r"|intel_idle\w*|mwait_idle\w*|poll_idle|cpu_idle_poll|xen_safe_halt)(\..*)?"
)
# Two deep, since a walk by frame pointers can miss the innermost caller.
_LOADER_FUNCTIONS = ("load_elf_binary", "search_binary_handler", "bprm_execve")
# Each kind is an array, with a thunk for each register.
_RETPOLINES = b"__x86_indirect_thunk_", b"__x86_indirect_call_thunk_", b"__x86_indirect_jump_thunk_"
# How long after its unloading a module's last samples may still ask for its symbols.
_LINGER_NS = 60 * SECOND_NS
_FOR_EVER = 2**64
# For samples at addresses that changed hands while nobody was looking.
_UNKNOWN_MODULE = Image("[unknown module]")


@dataclass(eq=False)
class _Region:
    """The kernel's text, or one loading of a module."""

    serial: int
    image: Image
    start: int
    end: int
    symbols: bytes | None = None  # Compressed. Stored only if it is sampled.
    # Its mappings that began before this time held nothing else.
    verified_until: int = 0
    unloaded_at: int | None = None
    unresolved: list[UnresolvedMapping] = field(default_factory=list)


class KernelTracker:
    """Resolves kernel mappings. It has one serial queue, so each comes after the scan it needs.

    No perf record tells of a module, so the drain may count samples under one that has just been
    replaced. A module's sampled mappings therefore wait for the next look at the modules, at the
    latest that of the flush. That ends the mapping, begins another, and only then checks that the
    module is still there.
    """

    def __init__(self, drain: Drain, images: Images) -> None:
        self.settings = Settings()
        self._drain = drain
        self._images = images
        self._workers = WorkerPool("kernel", timeout_seconds=60, idle_seconds=FLUSH_IDLE_SECONDS)
        self._serials = itertools.count(1)
        self._regions: dict[int, _Region] = {}
        self._loaded: dict[Module, _Region] = {}
        self._announced: deque[str] = deque()
        self._looked_at = 0

    def scan(self) -> None:
        self._workers.submit(None, self._scan)

    def refresh(self, changes: Iterable[tuple[str, str]] = ()) -> None:
        """Catch up with modules. `changes` are the kernel's announcements, if it made any."""
        self._announced.extend(name for action, name in changes if action == "add")
        self._workers.submit(None, self._refresh)

    def identify(self, source: Source, mappings: list[UnresolvedMapping]) -> None:
        self._workers.submit(None, functools.partial(self._identify, source, mappings))

    def wait(self) -> None:
        """Finish the work so far, and resolve every sampled mapping."""
        if self._workers.is_busy or self._has_sampled_modules():
            self._workers.submit(None, self._refresh_if_sampled)
            self._workers.wait()

    def _scan(self) -> None:
        self._follow_modules()
        symbols = kallsyms.read_kallsyms()
        start, end = symbols.landmarks.get(b"_stext"), symbols.landmarks.get(b"_etext")
        if not start or not end:
            log.info("kernel addresses are hidden (kernel.kptr_restrict), so they get no names")
            return
        region = self._add(Image(KERNEL_IMAGE, kallsyms.kernel_build_id()), 0, start, end)
        region.symbols, region.verified_until = kept.compress(symbols.text.to_bytes()), _FOR_EVER
        self._drain.kernel.set_idle_loop(_idle_loop(symbols, start))
        self._drain.kernel.set_dead_ends(_dead_ends(symbols, start))
        self._name_modules(symbols)
        self._map_bpf_programs(symbols)

    def _map_bpf_programs(self, symbols: Kallsyms) -> None:
        """Map the programs that are loaded already. Perf records tell the drain of later ones."""
        lengths = bpf_functions.function_lengths()
        for start, _, name in symbols.outside.get("bpf", ()):
            if length := lengths.get(start):
                self._make_way(start)
                self._drain.kernel.map(Kind.BPF, name, length, 0, start, start + length)

    def _refresh(self) -> None:
        self._follow_modules()
        if any(region.symbols is None for region in self._loaded.values()):
            self._name_modules(kallsyms.read_kallsyms(with_text=False))
        for region in list(self._regions.values()):
            self._settle(region)
            if region.unloaded_at and self._looked_at > region.unloaded_at + _LINGER_NS:
                del self._regions[region.serial]

    def _refresh_if_sampled(self) -> None:
        if self._has_sampled_modules():
            self._refresh()

    def _has_sampled_modules(self) -> bool:
        return any(region.unresolved for region in self._loaded.copy().values())

    def _follow_modules(self) -> None:
        now = time.monotonic_ns()
        sampled = [region for region in self._loaded.values() if region.unresolved]
        for region in sampled:
            self._map(region, now)
        modules = kallsyms.loaded_modules()
        announced = {self._announced.popleft() for _ in range(len(self._announced))}
        # Such a module came and went between two looks, and may have been anywhere.
        missed_one = bool(announced - {module.name for module in modules})
        arrived = [module for module in modules if module not in self._loaded]
        gone = [self._loaded.pop(module) for module in self._loaded.keys() - set(modules)]

        for region in gone:
            region.unloaded_at = now
            self._drain.kernel.unmap(now, region.start, region.end)
            is_reused = any(
                region.start < m.start + m.size and m.start < region.end for m in arrived
            )
            if not is_reused and not missed_one:
                region.verified_until = now
        for region in sampled:
            if region.unloaded_at is None:
                region.verified_until = now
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
        unnamed = [module for module, region in self._loaded.items() if region.symbols is None]
        tables = {module: symbols.module_table(module) for module in unnamed}
        # A listing that was made during a change may skip symbols, or hold a successor's.
        if set(kallsyms.loaded_modules()) != self._loaded.keys():
            return
        for module, table in tables.items():
            region = self._loaded[module]
            region.symbols = kept.compress(table.to_bytes())
            if table:
                self._shorten(region, region.start + table[len(table) - 1].end)

    def _make_way(self, start: int) -> None:
        """End any module that reaches beyond this address, where other code starts.

        Since Linux 6.4 a module's size is that of several regions, and overstates its text.
        """
        for region in self._loaded.values():
            self._shorten(region, start)

    def _shorten(self, region: _Region, end: int) -> None:
        if region.start < end < region.end:
            self._drain.kernel.unmap(0, end, region.end)
            region.end = end

    def _add(self, image: Image, since: int, start: int, end: int) -> _Region:
        region = _Region(next(self._serials), image, start, end)
        self._regions[region.serial] = region
        self._map(region, since)
        return region

    def _map(self, region: _Region, since: int) -> None:
        name = os.fsencode(region.image.path)
        self._drain.kernel.map(Kind.KERNEL, name, region.serial, since, region.start, region.end)

    def _identify(self, source: Source, mappings: list[UnresolvedMapping]) -> None:
        if source.kind == Kind.BPF:
            table = SymbolTable()
            table.append(0, source.inode, source.name)  # Its serial is its length.
            self._resolve(mappings, Image("[bpf]"), kept.compress(table.to_bytes()))
        elif region := self._regions.get(source.inode):
            region.unresolved += mappings
            self._settle(region)

    def _settle(self, region: _Region) -> None:
        """Resolve the region's sampled mappings, except those that must wait for another look."""
        verified = [
            mapping for mapping in region.unresolved if mapping.mapped_at < region.verified_until
        ]
        region.unresolved = [m for m in region.unresolved if m.mapped_at >= region.verified_until]
        self._resolve(verified, region.image, region.symbols)
        if region.unloaded_at:
            self._resolve(region.unresolved, _UNKNOWN_MODULE, None)
            region.unresolved = []

    def _resolve(
        self, mappings: list[UnresolvedMapping], image: Image, symbols: bytes | None
    ) -> None:
        if not mappings:
            return
        if symbols and self.settings.keep != "none" and len(symbols) <= self.settings.keep_limit:
            image = self._images.keep(image, lambda: [symbols])
        numbers = [mapping.number for mapping in mappings]
        self._drain.unresolved.resolve(numbers, self._images.number_of(image))


def _dead_ends(symbols: Kallsyms, start: int) -> list[tuple[int, int]]:
    """Return the code of an exec, and the retpolines, at which the kernel's own unwinder stops."""
    ranges = [
        (symbol.start, symbol.end)
        for name in _LOADER_FUNCTIONS
        for symbol in symbols.text.with_name_containing(name.encode())
        if symbol.name.partition(".")[0] == name
    ]
    for kind in _RETPOLINES:
        if thunks := list(symbols.text.with_name_containing(kind)):
            ranges.append((min(one.start for one in thunks), max(one.end for one in thunks)))
    return [(start + first, start + end) for first, end in ranges]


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
