"""Made-up stores with all that docs/reference/format.md lists.

tests/fixtures/format-1-full came from `write_full`, and tests/fixtures/format-2 from
`write_format_2`. Each is what a release wrote, so neither is ever written again.
"""

import struct
from functools import partial

from opcore.model.frames import SymbolicFunction
from opcore.model.images import ANON_IMAGE, SOURCE_BUILD, Image
from opcore.model.stacks import ARC, TRUNCATED
from opcore.store import job_files, kept, layout, owned, samplefile
from opcore.store.builder import SessionBuilder
from opcore.store.entries import Close, Flush, Import, Off, On
from opcore.store.job_record import JobRecord
from opcore.symboltable import Segment, SymbolTable
from opctld.control.journal_entries import counts_entry
from opctld.flush.writer import SessionWriter
from opctld.maintenance.scheduler import Maintenance
from opctld.resolve.images import Images
from opctld.state import State
from tests.support.command import ALICE, BOB
from tests.support.entries import entry_of
from tests.support.graphs import joined
from tests.support.maintenance import maintain
from tests.support.stores import MINUTE, NOON, clock_at, counts, stacks, writing

DAY = 24 * 60 * MINUTE
HOURLY, RECENT = NOON + 38 * DAY, NOON + 40 * DAY
SOLVER, JAVA, ODD = "/opt/made-up/solver", "/opt/made-up/java", "/opt/made-up/caf\udce9"
JVM = {"owner": BOB, "app": JAVA, "pid": 700, "process_start_ns": 5_000_000_000}
BASE = 0x400000
MAIN, RELAX, UNNAMED = 0x100, 0x110, 0x120
CODE = b"".join(function.ljust(16, b"\x90") for function in (b"\xe8\x0b\0\0\0", b"\xc3", b""))
COUNTED = {
    "app": SOLVER,
    "event": "instructions",
    "value": 9_120_000_000,
    "exact": False,
    "source": "counting",
    "since": 1770724920.0,
    "scaled": True,
    "running": 0.5,
    "metrics": {"ipc": 2.85},
    "processes": 4,
    "missed": 1,
}
LATEST = RECENT + 10 * DAY
SCRIPT = Image("/opt/made-up/train.py", SOURCE_BUILD + "ab" * 32)
MODULE, STEP = SymbolicFunction(SCRIPT, "<module>", 1), SymbolicFunction(SCRIPT, "Net.stép", 40)
COMPILED = SymbolicFunction(Image(ANON_IMAGE), "jitted\udcff")
SUPERSEDED = JobRecord(
    job="4713",
    cluster="alpha",
    host="node3",
    owner=ALICE,
    start_ns=LATEST - DAY,
    end_ns=LATEST - DAY + MINUTE,
    is_running=True,
    cpu_ns=1,
)
FINISHED = SUPERSEDED.replace(
    end_ns=LATEST + MINUTE,
    is_running=None,
    cpus=[0, 1, 64, 65],
    cpu_ns=300 * 10**12,
    cpu_wait_ns=2 * 10**9,
    memory_peak_bytes=3 << 30,
    memory_limit_bytes=4 << 30,
    oom_kills=1,
    read_calls=5,
    read_bytes=6000,
    write_calls=7,
    write_bytes=8000,
)
SLEEPER = JobRecord(job="4714", host="node3", start_ns=LATEST, end_ns=LATEST + 1, files=[])
RECORDING = JobRecord(
    host="node3",
    owner=BOB,
    start_ns=LATEST + 2,
    end_ns=LATEST + MINUTE,
    command=[b"./solver", b"caf\xe9"],
    exit_status=-9,
    unknown={"of-a-later-opctl": [1, 2]},
)


def solver_binary():
    """Return an x86-64 program of a build ID and CODE."""
    note = struct.pack("<III4s", 4, 20, 3, b"GNU") + b"\xa1" * 20
    names = b"\0.text\0.note.gnu.build-id\0.shstrtab\0".ljust(40, b"\0")
    note_at, names_at = 176, MAIN + len(CODE)
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", 2, 62, 1, BASE + MAIN, 64, names_at + len(names), 0, 64, 56, 2, 64, 4, 3
    )
    segment, section = struct.Struct("<IIQQQQQQ").pack, struct.Struct("<IIQQQQIIQQ").pack
    header += segment(1, 5, 0, BASE, BASE, names_at, names_at, 4096)
    header += segment(4, 4, note_at, BASE + note_at, BASE + note_at, len(note), len(note), 4)
    sections = (
        bytes(64)
        + section(1, 1, 6, BASE + MAIN, MAIN, len(CODE), 0, 0, 16, 0)
        + section(7, 7, 2, BASE + note_at, note_at, len(note), 0, 0, 4, 0)
        + section(26, 3, 0, 0, names_at, len(names), 0, 0, 1, 0)
    )
    return (header + note).ljust(MAIN, b"\0") + CODE + names + sections


def write_full(session_dir):
    """Write all that format 1 can hold, and return the images."""
    with writing(session_dir) as store:
        images = _images(store)
        _saved(store, images)
        _aged(store, images)
        store.maintenance = Maintenance(
            store.root, store.writer, Images(store.root), lambda: images
        )
        with clock_at(RECENT):
            maintain(store, RECENT, retention="60d")
        _recent(store, images)
        State({"keep": "binaries"}, {"image": [SOLVER], "retention": "60d"}).save(store.root)
        unfinished = store.writer.settle() + 1
    _imported(session_dir, images)
    # A flush that the journal never vouched for.
    ((address, histogram),) = counts(images[0], {MAIN: 999}).items()
    path = session_dir / f"samples/current/{ALICE}" / samplefile.file_name(images[0])
    with path.open("ab") as file:
        file.write(samplefile.encode_counts(unfinished, RECENT, MINUTE, {address.key: histogram}))
    return images


def write_format_2(session_dir):
    """Write the same, and the session `python` with all that has been added since."""
    solver = write_full(session_dir)[0]
    with writing(session_dir) as store:
        open_part = partial(layout.open_session, store.root, "python", create=True)
        store.writer = SessionWriter(store.root, open_part)
        _symbolic(store, solver, _interpreter(store))
        with open_part() as session:
            job_files.append(session, [SUPERSEDED, SLEEPER])
            files = [f"{ALICE}/{samplefile.file_name(solver)}"]
            job_files.append(session, [FINISHED.replace(files=files), RECORDING])


def _images(store):
    def keep(data):
        return kept.store(store.root, lambda: [kept.compress(data)])

    def table(functions, segments=(), **facts):
        made = SymbolTable(segments, facts)
        for start, name in functions.items():
            made.append(start, 16, name)
        return keep(made.to_bytes())

    solver = table(
        {BASE + MAIN: b"main", BASE + RELAX: b"_ZN6solver5relaxEv", BASE + UNNAMED: b""},
        [Segment(0, MAIN + len(CODE), BASE)],
        machine="EM_X86_64",
        text_address=BASE + MAIN,
        has_symtab=1,
        debuglink=b"solver.debug",
        debuglink_crc=0x12345678,
    )
    library = table({0x40: b"start"}, problem="its .gnu_debugdata is damaged")
    module = table({0: b"fabric_poll"}, **{"section:.text": 0})
    return (
        Image(SOLVER, "a1" * 20, solver, keep(solver_binary())),
        Image("/opt/made-up/libstart.so", "sha256:" + "c2" * 32, library),
        Image("[kernel]", "d3" * 20, table({0x80: b"page_fault"})),
        Image("[fabric]", "e4" * 20, module),
        Image("[bpf]", "f5" * 8, table({0: b"bpf_prog_f5f5f5f5f5f5f5f5_count"})),
    )


def _on(host="node1", frequency=199, **facts):
    clock = {"name": "cpu-clock", "frequency": frequency, "period": None, "note": "no PMU"}
    return {
        "host": host,
        "boot": "00000000-0000-4000-8000-000000000001",
        "kernel": "6.1.0-made-up",
        "machine": "x86_64",
        "events": [clock],
        "counted": [],
        "separate": ["process", "thread", "cpu", "rank"],
        "callgraph": "dwarf",
        "dependents": "kernel",
        "vmlinux": None,
        "filter": {},
    } | facts


def _note(store, at, kind, details=None):
    with clock_at(at):
        store.writer.note(entry_of(kind, details))
        store.writer.commit()


def _flush_jit(store, start, samples, names):
    series = counts("[anon]", samples, start=start, **JVM)
    given = {BOB: {(Image(ANON_IMAGE), (JVM["pid"], JVM["process_start_ns"])): names}}
    with clock_at(start + MINUTE // 2):
        store.writer.commit(series, {"stored": sum(samples.values())}, given)


def _saved(store, images):
    """Write a saved session, with the journal of one user's view."""
    _note(store, NOON - 50 * DAY, "on", _on(owner=ALICE))
    store.flush(
        counts(images[0], {MAIN: 8}, owner=ALICE, start=NOON - 50 * DAY),
        at=NOON - 50 * DAY + MINUTE,
        lossy_flushes=1,
    )
    _note(store, NOON - 50 * DAY + MINUTE, "off")
    owned.save_current(store.root, "saved")
    store.writer.forget_session()


def _aged(store, images):
    """Write what maintenance expires, or merges into a day and an hour."""
    solver, library, kernel, *_ = images
    long_ago = NOON - 30 * DAY
    _note(store, long_ago, "on", _on())
    store.flush(
        counts(solver, {MAIN: 100}, owner=ALICE, start=long_ago)
        | counts(kernel, {0x80: 200}, owner=None, start=long_ago),
        at=long_ago + MINUTE,
    )
    _note(store, long_ago + MINUTE, "off")

    main = (library, 0x44), (solver, MAIN + 4)
    for minute, (frequency, period) in enumerate([(199, 1000), (99, 2000), (49, 4000)]):
        start = NOON + minute * MINUTE
        key = {"app": SOLVER, "owner": ALICE, "start": start, "period": period}
        key |= {"job": "4711", "cgroup": "/slurm/job_4711"}
        _note(store, start, "on", _on(frequency=frequency))
        store.flush(
            joined(
                stacks({(*main, (solver, RELAX)): 10}, rank=0, **key),
                stacks({(*main, (solver, RELAX)): 20}, rank=1, **key),
                stacks({(*main, (solver, RELAX), (kernel, 0x84)): 1}, rank=1, **key),
                stacks({((solver, UNNAMED + 1),): 2}, root=TRUNCATED, rank=0, **key),
                counts(solver, {MAIN: 3}, rank=0, **key),
            ),
            at=start + MINUTE // 2,
            filtered_idle=50,
        )
        _note(store, start + MINUTE - 1, "off")

    _note(store, HOURLY, "on", _on())
    _flush_jit(store, HOURLY, {0x7000: 4, 0x7100: 1}, {0x7000: "Old.run", 0x7100: ""})
    _flush_jit(store, HOURLY + MINUTE, {0x7000: 5}, {0x7000: "New.run"})
    _flush_jit(store, HOURLY + 2 * MINUTE, {0x7000: 6}, {0x7000: "New.run"})
    _note(store, HOURLY + 3 * MINUTE, "off")


def _recent(store, images):
    """Write what follows the summaries: another host's name, a pause, a crash and a clean end."""
    solver, _, kernel, module, bpf = images
    faults = {"name": "page-faults", "frequency": None, "period": 10, "note": None}
    facts = _on("node2", counted=["instructions"], vmlinux=b"/opt/made-up/vmlinux")
    facts |= {"events": [*facts["events"], faults], "filter": {"cgroup": ["/slurm"]}}
    _note(store, RECENT, "on", facts)
    task = {"owner": BOB, "start": RECENT, "job": "4712_3", "cgroup": "/slurm/job_4712", "rank": 2}
    task |= {"pid": 900, "process_start_ns": 7_000_000_000, "thread": 901, "cpu": 5}
    root = {"app": "/opt/made-up/tool", "start": RECENT}
    store.flush(
        stacks({((solver, MAIN + 4), (solver, RELAX)): 7}, root=TRUNCATED, **task)
        | counts(solver, {RELAX: 9}, event="page-faults", period=10, **task)
        | counts(bpf, {8: 10}, **root)
        | counts(module, {4: 11}, **root)
        | counts("[kernel]", {0: 12}, **root)
        | counts("[unknown module]", {0: 13}, **root)
        | counts("[unknown]", {0xDEAD0: 14}, **root | {"owner": None})
        | counts("[guest-kernel:800]", {0xFFFFFFFF81000000: 15}, guest="800", pid=800, **root)
        | counts(ODD, {0x10: 16}, start=RECENT)
        | counts(kernel, {0x80: 400}, owner=61003, start=RECENT),
        at=RECENT + MINUTE // 4,
        lost=17,
        dropped_store_behind=18,
        unknown_file_gone=16,
    )
    _flush_jit(store, RECENT, {0x7000: 19}, {0x7000: "Newest.run"})
    # Its bytes are not gone yet.
    expired = {
        "owner": 61003,
        "before_ns": RECENT + MINUTE,
        "sequence": store.writer.settle(),
        "samples": 400,
    }
    _note(store, RECENT + MINUTE, "expire", expired)
    _note(store, RECENT + MINUTE, "counts", counts_entry([COUNTED]).encode())
    _note(store, RECENT + MINUTE, "off", {"cause": "paused"})

    _note(store, RECENT + 3 * MINUTE, "on", facts)
    later = counts(solver, {MAIN: 21}, owner=ALICE, start=RECENT + 3 * MINUTE)
    store.flush(later, at=RECENT + 4 * MINUTE)
    store.writer = SessionWriter(store.root)
    _note(store, RECENT + 6 * MINUTE, "on", facts)
    later = counts(solver, {MAIN: 22}, owner=ALICE, start=RECENT + 6 * MINUTE)
    store.flush(later, at=RECENT + 7 * MINUTE)
    _note(store, RECENT + 7 * MINUTE, "off")
    _note(store, RECENT + 7 * MINUTE, "close")


def _imported(session_dir, images):
    solver, key = images[0], {"owner": None, "event": "CPU_CLK_UNHALTED"}
    made = joined(
        counts(solver, {MAIN: 1, RELAX: 30}, **key),
        stacks({((solver, MAIN + 4), (solver, RELAX)): 25}, root=ARC, **key),
    )
    builder = SessionBuilder(f"{session_dir}/samples/imported")
    for series_key, histogram in made.items():
        builder.add(*series_key, histogram)
    event = {"name": key["event"], "frequency": None, "period": 1000, "cpu_mhz": 2400.0}
    source = {"path": b"/opt/made-up/oprofile_data", "fingerprint": "f5" * 32, "version": "1"}
    end_ns = NOON + MINUTE
    builder.finish(
        [
            Import(time_ns=RECENT + DAY, profiler="oprofile", **source),
            On(time_ns=NOON, host="old", events=[event]),
            Flush(time_ns=end_ns, counters={"stored": builder.stored.total()}),
            Off(time_ns=end_ns),
            Close(time_ns=end_ns),
        ]
    )


def _interpreter(store):
    """Return a library whose kept symbols have source files, aliases and folded names."""
    table = SymbolTable()
    for start, name in ((0x40, b"eval"), (0x50, b"helper"), (0x60, b"helper"), (0x70, b"plain")):
        table.append(start, 16, name)
    table.files += [b"a.c", b"b.c"]
    table.file_indexes.extend([0, 1, 2])
    table.set_other_names(0x40, [b"__eval", b"run"], [])
    table.set_other_names(0x50, [], [b"helper", b"twin"])
    symbols = kept.store(store.root, lambda: [kept.compress(table.to_bytes())])
    return Image("/opt/made-up/libinterpreter.so", "b6" * 20, symbols)


def _symbolic(store, solver, library):
    """Write thread names and symbolic frames, and the entries and fields of recordings."""
    facts = {"keep": "symbols", "writer": "made-up", "rank": 3, "after_flush": 0}
    _note(store, LATEST, "on", _on("node3", origin=LATEST - 1, excerpt=True, **facts))
    key = {"app": SOLVER, "owner": ALICE, "start": LATEST, "job": "4713", "pid": 950}
    outer = (library, 0x44), (MODULE, 90), (solver, MAIN + 4)
    store.flush(
        joined(
            stacks({(*outer, (STEP, 42), (solver, RELAX)): 31}, thread_name="main", **key),
            stacks({(*outer, (STEP, 43), (solver, RELAX)): 32}, thread_name="main", **key),
            stacks(
                {((COMPILED, 0), (STEP, 0), (solver, MAIN)): 33},
                root=TRUNCATED,
                thread_name="w\udcf6rker",
                **key,
            ),
            counts(solver, {MAIN: 34}, **key),
        ),
        at=LATEST + MINUTE // 2,
    )
    unsampled = {"cpus": [64, 65], "cpu_ns": 5_000_000, "lacks_memory": True}
    _note(store, LATEST + MINUTE, "unsampled", unsampled)
    _note(store, LATEST + MINUTE, "off", {"cause": "killed"})
