"""The kernel tracker and the real drain, on a made-up kernel whose modules come and go."""

import itertools
import os
import time
from collections import Counter

import pytest

from opcollect.bpf import functions
from opcollect.perf import netlink
from opcore import kallsyms
from opcore.kallsyms import Module
from opcore.settings import Settings
from opcore.store import access, kept
from opcore.symboltable import SymbolTable
from opctld.resolve.images import Images
from opctld.resolve.kernel import KernelTracker
from tests.support import replay

TEXT, AREA = 0xFFFFFFFF81000000, 0xFFFFFFFFC0000000
UNKNOWN = ("[kernel]", None)
UNKNOWN_MODULE = ("[unknown module]", None)


class Rig:
    def __init__(self, root, monkeypatch):
        self._root = root
        self._machine = replay.Machine()
        self._images = Images(root)
        self._instances = itertools.count(1)
        self._modules = {}
        self.tracker = KernelTracker(self._machine.drain, self._images)
        self.symbols = [
            (TEXT, "_stext"),
            (TEXT + 0x100, "schedule"),
            (TEXT + 0x200, "do_idle"),
            (TEXT + 0x300, "_etext"),
        ]
        self.hides_addresses = False
        self.bpf_lengths = {}
        self.while_listing = lambda: None
        monkeypatch.setattr(kallsyms, "read_kallsyms", self._read_kallsyms)
        monkeypatch.setattr(kallsyms, "loaded_modules", self._loaded_modules)
        monkeypatch.setattr(kallsyms, "module_build_id", lambda name: self._modules[name][1])
        monkeypatch.setattr(functions, "function_lengths", lambda: self.bpf_lengths)

    def load(self, name, function, start=AREA, size=0x1000):
        self._modules[name] = Module(name, start, size, next(self._instances)), function

    def unload(self, name):
        del self._modules[name]

    def scan(self):
        self.tracker.scan()
        self.tracker.wait()

    def look(self, *changes):
        self.tracker.refresh(changes)
        self.tracker.wait()

    def sample(self, address):
        """The drain counts it at once, and asks what it is."""
        drain, now = self._machine.drain, time.monotonic_ns()
        self._machine.samples[0].write(replay.sample(now, 0, address, mode=replay.KERNEL))
        drain.drain(now)
        for source, mappings in drain.unresolved.take_new().items():
            self.tracker.identify(source, mappings)

    def flush(self):
        """The samples since the last flush, by image and kept symbol."""
        self.look()
        self._machine.drain.seal()
        self.tracker.wait()
        counts = Counter()
        for series in self._machine.drain.collect():
            image, table = self._images[series.image], SymbolTable()
            if image.symbols:
                table = SymbolTable.from_bytes(kept.load(self._root, image.symbols))
            for offset, samples, _ in series.histogram.items():
                symbol = table.find(offset)
                counts[image.path, symbol and symbol.name] += samples
        return counts

    def _loaded_modules(self):
        return sorted((module for module, _ in self._modules.values()), key=lambda m: m.start)

    def _read_kallsyms(self, **options):
        self.while_listing()
        in_modules = [(m.start, f"{name}\t[{m.name}]") for m, name in self._modules.values()]
        lines = (
            f"{0 if self.hides_addresses else address:016x} t {name}\n".encode()
            for address, name in self.symbols + in_modules
        )
        return kallsyms.parse_kallsyms(lines, **options)


@pytest.fixture
def rig(tmp_path, monkeypatch, caplog):
    with access.open_for_reading(os.fspath(tmp_path)) as root:
        yield Rig(root, monkeypatch)
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def test_kernel_is_named_and_its_idle_loop_filtered(rig):
    rig.scan()
    rig.sample(TEXT + 0x108)
    rig.sample(TEXT + 0x208)

    assert rig.flush() == {("[kernel]", "schedule"): 1}


def test_hidden_addresses_leave_the_kernel_unknown(rig):
    rig.hides_addresses = True
    rig.scan()
    rig.sample(TEXT + 0x108)

    assert rig.flush() == {UNKNOWN: 1}


def test_nothing_is_kept_when_the_settings_say_so(rig):
    rig.tracker.settings = Settings(keep="none")
    rig.load("a", "in_a")
    rig.scan()
    rig.sample(AREA)

    assert rig.flush() == {("[a]", None): 1}


def test_module_is_named_in_flush_after_flush(rig):
    rig.load("a", "in_a")
    rig.scan()

    for _ in range(3):
        rig.sample(AREA)
        rig.sample(AREA + 8)
        assert rig.flush() == {("[a]", "in_a"): 2}


def test_module_that_came_later_is_named_until_it_goes(rig):
    rig.scan()
    rig.load("a", "in_a")
    rig.look(("add", "a"))
    rig.sample(AREA)
    rig.unload("a")
    rig.look(("remove", "a"))
    rig.sample(AREA)

    assert rig.flush() == {("[a]", "in_a"): 1, UNKNOWN: 1}


@pytest.mark.parametrize("name", ["a", "b"])
def test_successor_at_the_same_address_has_its_own_names(rig, name):
    rig.load("a", "first")
    rig.scan()
    rig.sample(AREA)
    rig.unload("a")
    rig.look(("remove", "a"))
    rig.load(name, "second")
    rig.look(("add", name))
    rig.sample(AREA)

    assert rig.flush() == {("[a]", "first"): 1, (f"[{name}]", "second"): 1}


@pytest.mark.parametrize("name", ["a", "b"])
def test_samples_counted_before_an_unannounced_swap_is_noticed_are_unknown(rig, name):
    rig.load("a", "first")
    rig.scan()
    rig.sample(AREA)
    rig.look()
    rig.unload("a")
    rig.load(name, "second")
    rig.sample(AREA)
    rig.look()
    rig.sample(AREA)

    assert rig.flush() == {("[a]", "first"): 1, UNKNOWN_MODULE: 1, (f"[{name}]", "second"): 1}


@pytest.mark.parametrize("announced", ["b", ""], ids=["announced", "announcements lost"])
def test_module_that_came_and_went_unseen_is_not_taken_for_its_predecessor(rig, announced):
    rig.load("a", "first")
    rig.scan()
    rig.unload("a")
    rig.sample(AREA)
    rig.look(("add", announced))

    assert rig.flush() == {UNKNOWN_MODULE: 1}


def test_symbols_listed_during_a_swap_are_not_kept_for_the_predecessor(rig):
    def swap():
        rig.while_listing = lambda: None
        rig.load("a", "second")

    rig.scan()
    rig.load("a", "first")
    rig.while_listing = swap
    rig.look(("add", "a"))
    rig.sample(AREA)
    rig.look(("remove", "a"), ("add", "a"))
    rig.sample(AREA)

    assert rig.flush() == {UNKNOWN_MODULE: 1, ("[a]", "second"): 1}


def test_module_inside_the_overstated_size_of_another_keeps_its_names(rig):
    rig.load("a", "in_a", size=0x100000)
    rig.scan()
    rig.load("b", "in_b", start=AREA + 0x20000)
    rig.look(("add", "b"))

    for _ in range(2):
        rig.sample(AREA)
        rig.sample(AREA + 0x20000)
        rig.sample(AREA + 0x40000)
        assert rig.flush() == {("[a]", "in_a"): 1, ("[b]", "in_b"): 1, UNKNOWN: 1}


def test_bpf_program_from_before_the_start_is_named_for_its_length_alone(rig):
    rig.symbols += [(AREA, "bpf_prog_long\t[bpf]"), (AREA + 0x8000, "bpf_prog_unmeasured\t[bpf]")]
    rig.bpf_lengths[AREA] = 0x2040
    rig.scan()
    for offset in (0, 0x203F, 0x2040, 0x8000):
        rig.sample(AREA + offset)

    assert rig.flush() == {("[bpf]", "bpf_prog_long"): 2, UNKNOWN: 2}


class Devices:
    """Stands in for the netlink socket. Each item is a message with its sender, or an error."""

    def __init__(self, *items):
        self._items = [*items, BlockingIOError()]

    def recvfrom(self, _):
        item = self._items.pop(0)
        if isinstance(item, OSError):
            raise item
        return item[0], (item[1], 1)


def test_only_the_kernels_announcements_of_modules_count():
    devices = Devices(
        (b"add@/module/a\0ACTION=add\0", 0),
        (b"add@/devices/virtual/net/lo\0", 0),
        (b"add@/module/forged\0", 4321),
        (b"remove@/module/a\0", 0),
    )

    assert netlink.module_changes(devices) == [("add", "a"), ("remove", "a")]


def test_lost_announcements_stand_for_a_module_without_a_name():
    assert netlink.module_changes(Devices(OSError("overrun"))) == [("add", "")]
