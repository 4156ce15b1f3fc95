"""All that the first release could store opens whole. Mend the reader, never the fixture."""

import shutil
from pathlib import Path

import pytest

import opctl
from opcore.model.keys import Key
from opcore.model.stacks import ARC, TRUNCATED, WHOLE
from opcore.store import access, blocks, journal, kept, samplefile
from opcore.symboltable import SymbolTable
from opctld.maintenance.scheduler import Maintenance
from opctld.resolve.images import Images
from opctld.state import State
from tests.support.command import ALICE, BOB, Opctl
from tests.support.fullstore import COUNTED, DAY, JAVA, ODD, RECENT, SOLVER, write_full
from tests.support.maintenance import maintain, sound
from tests.support.stores import MINUTE, NOON, clock_at, counts, writing

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1-full"
TOOL, LIBRARY, GUEST = "/opt/made-up/tool", "/opt/made-up/libstart.so", "[guest-kernel:800]"
# Image, symbol, event, samples and events.
NAMED = {
    (SOLVER, "solver::relax()", "cpu-clock", 97, 217_000),
    (SOLVER, "solver::relax()", "page-faults", 9, 90),
    (SOLVER, "main", "cpu-clock", 52, 64_000),
    (SOLVER, "solver+0x400120", "cpu-clock", 6, 14_000),
    ("[kernel]", "page_fault", "cpu-clock", 3, 7_000),
    ("[kernel]", "[kernel]+0x0", "cpu-clock", 12, 12_000),
    ("[anon]", "Old.run", "cpu-clock", 4, 4_000),
    ("[anon]", "New.run", "cpu-clock", 11, 11_000),
    ("[anon]", "Newest.run", "cpu-clock", 19, 19_000),
    ("[anon]", "[anon]+0x7100", "cpu-clock", 1, 1_000),
    ("[bpf]", "bpf_prog_f5f5f5f5f5f5f5f5_count", "cpu-clock", 10, 10_000),
    ("[fabric]", "fabric_poll", "cpu-clock", 11, 11_000),
    ("[unknown module]", "[unknown module]+0x0", "cpu-clock", 13, 13_000),
    ("[unknown]", "[unknown]+0xdead0", "cpu-clock", 14, 14_000),
    (GUEST, f"{GUEST}+0xffffffff81000000", "cpu-clock", 15, 15_000),
    (ODD, "caf\udce9+0x10", "cpu-clock", 16, 16_000),
}


@pytest.fixture(scope="module", params=["released", "released in format 2", "written now"])
def store(request, tmp_path_factory):
    if request.param == "released":
        return FIXTURE
    path = tmp_path_factory.mktemp("full") / "store"
    if request.param == "written now":
        write_full(path)
    else:  # test_format_2_store.py checks the session that it adds.
        shutil.copytree(FIXTURE.with_name("format-2"), path, ignore=lambda *_: ["python"])
    return path


def named(profile):
    fields = "image", "symbol", "event", "samples", "events"
    return {tuple(map(row.get, fields)) for row in profile.rows("image,symbol", inclusive=False)}


def stacks_of(profile):
    return {
        (series.key.rank, root, *((image.path, offset) for image, offset in frames)): counted
        for series in profile.series
        if series.histogram.stacks
        for (root, frames), counted in series.histogram.stacks.counts().items()
    }


def journal_of(store, session="current"):
    return journal.Journal.parse((store / "samples" / session / "journal").read_bytes(), session)


def test_it_has_every_kind_of_block_column_and_entry(store):
    found = [
        block
        for path in store.rglob("*.samples")
        for block in blocks.scan(path.read_bytes(), samplefile.MAGIC, path.name).blocks
    ]
    entries = journal_of(store).entries + journal_of(store, "imported").entries

    assert {block.kind for block in found} >= {1, 2, 4, 5}
    assert {block.codec for block in found} >= {0, 1}
    assert {tag for block in found if block.kind == 2 for tag in block.content()} >= {
        *("series", "images", "event", "app", "cgroup", "job", "guest", "pid", "process_start_ns"),
        *("thread", "cpu", "rank", "offsets", "samples", "period", "events", "stacks", "names"),
    }
    assert {entry.kind for entry in entries} >= {
        *("open", "on", "counts", "off", "flush", "expire", "import", "close")
    }


def test_it_is_sound_and_lists_its_sessions(store):
    cli = Opctl(store)

    verdict, sessions = cli.json("verify"), cli.json("sessions")["sessions"]

    of_jobs = sum(path.is_file() for path in store.glob("samples/*/jobs/**/*"))
    assert (verdict["ok"], verdict["files"], verdict["problems"]) == (True, 23 + of_jobs, [])
    assert {one["name"]: (one["samples"], one["start"], one["end"]) for one in sessions} == {
        "current": (293, "2026-01-01T12:00:00Z", "2026-02-10T12:07:00Z"),
        "saved": (8, "2025-11-12T12:00:00Z", "2025-11-12T12:01:00Z"),
        "imported": (31, "2026-01-01T12:00:00Z", "2026-01-01T12:01:00Z"),
    }


def test_each_count_has_its_slice_host_owner_and_key(store):
    day = NOON - DAY // 2, DAY, "node1", ALICE
    hour = NOON + 38 * DAY, 60 * MINUTE, "node1", BOB
    now, resumed, restarted = ((RECENT + n * MINUTE, MINUTE, "node2") for n in (0, 3, 6))
    job = Key("cpu-clock", SOLVER, "/slurm/job_4711", "4711")
    task = Key("cpu-clock", SOLVER, "/slurm/job_4712", "4712_3", None, 900, 7 * 10**9, 901, 5, 2)
    jvm = Key("cpu-clock", JAVA, pid=700, process_start_ns=5 * 10**9)
    tool = Key("cpu-clock", TOOL)
    expected = [
        (*day, SOLVER, job._replace(rank=0), 0x100, 9, 21_000),
        (*day, SOLVER, job._replace(rank=0), 0x110, 30, 70_000),
        (*day, SOLVER, job._replace(rank=0), 0x121, 6, 14_000),
        (*day, SOLVER, job._replace(rank=1), 0x110, 60, 140_000),
        (*day, "[kernel]", job._replace(rank=1), 0x84, 3, 7_000),
        (*hour, "[anon]", jvm, 0x7000, 4, 4_000),
        (*hour, "[anon]", jvm, 0x7000, 11, 11_000),
        (*hour, "[anon]", jvm, 0x7100, 1, 1_000),
        (*now, BOB, "[anon]", jvm, 0x7000, 19, 19_000),
        (*now, BOB, SOLVER, task, 0x110, 7, 7_000),
        (*now, BOB, SOLVER, task._replace(event="page-faults"), 0x110, 9, 90),
        (*now, 0, "[bpf]", tool, 8, 10, 10_000),
        (*now, 0, "[fabric]", tool, 4, 11, 11_000),
        (*now, 0, "[kernel]", tool, 0, 12, 12_000),
        (*now, 0, "[unknown module]", tool, 0, 13, 13_000),
        (*now, None, "[unknown]", tool, 0xDEAD0, 14, 14_000),
        (*now, 0, GUEST, tool._replace(guest="800", pid=800), 0xFFFFFFFF81000000, 15, 15_000),
        (*now, 0, ODD, Key("cpu-clock", ODD), 0x10, 16, 16_000),
        (*resumed, ALICE, SOLVER, Key("cpu-clock", SOLVER), 0x100, 21, 21_000),
        (*restarted, ALICE, SOLVER, Key("cpu-clock", SOLVER), 0x100, 22, 22_000),
    ]

    found = [
        (one.start_ns, one.duration_ns, one.host, one.owner, one.image.path, one.key, *row)
        for one in opctl.load(store).series
        for row in one.histogram.items()
    ]

    assert sorted(found, key=repr) == sorted(expected, key=repr)


def test_names_come_from_what_was_kept(store):
    assert named(opctl.load(store)) == NAMED


def test_stacks_are_whole_truncated_or_arcs(store):
    start, main, relax = (LIBRARY, 0x44), (SOLVER, 0x104), (SOLVER, 0x110)

    assert stacks_of(opctl.load(store)) == {
        (0, WHOLE, start, main, relax): (30, 70_000),
        (1, WHOLE, start, main, relax): (60, 140_000),
        (1, WHOLE, start, main, relax, ("[kernel]", 0x84)): (3, 7_000),
        (0, TRUNCATED, (SOLVER, 0x121)): (6, 14_000),
        (2, TRUNCATED, main, relax): (7, 7_000),
    }
    assert stacks_of(opctl.load(store, session="imported")) == {
        (None, ARC, main, relax): (25, 25_000)
    }
    rows = opctl.load(store, job="4711").tree()["rows"][:4]
    assert [row["symbol"] for row in rows] == ["start", "main", "solver::relax()", "page_fault"]


def test_journal_gives_accounting_pauses_spans_and_counted_totals(store):
    report, found = opctl.load(store).report(), journal_of(store)

    assert {name: n for name, n in report["accounting"].items() if n} == {
        "stored": 993,
        "expired": 700,
        "filtered": 150,
        "filtered_idle": 150,
        "dropped": 18,
        "dropped_store_behind": 18,
        "lost": 17,
        "unknown_file_gone": 16,
    }
    assert [(pause["start"], pause["seconds"]) for pause in report["pauses"]] == [
        ("2026-02-10T12:01:00Z", 120)
    ]
    assert [
        (span.on.host, span.on.events[0]["frequency"], span.ending) for span in found.spans()
    ] == [
        ("node1", None, "stopped"),
        ("node1", 199, "stopped"),
        ("node2", 199, "paused"),
        ("node2", 199, "crashed"),
        ("node2", 199, "stopped"),
    ]
    assert [entry.rows for entry in found.entries if entry.kind == "counts"] == [
        [COUNTED | {"app": SOLVER.encode()}]
    ]


def test_saved_and_imported_sessions(store):
    saved, imported = (opctl.load(store, session=name) for name in ("saved", "imported"))
    report, origin = saved.report(), journal_of(store, "imported").entries[0]

    assert named(saved) == {(SOLVER, "main", "cpu-clock", 8, 8_000)}
    assert (report["owner"], report["accounting"]["lossy_flushes"]) == (ALICE, 1)
    assert named(imported) == {
        (SOLVER, "main", "CPU_CLK_UNHALTED", 1, 1_000),
        (SOLVER, "solver::relax()", "CPU_CLK_UNHALTED", 30, 30_000),
    }
    assert (origin.profiler, origin.fingerprint) == ("oprofile", "f5" * 32)


def test_kept_binary_gives_code_and_kept_table_its_facts(store):
    image = opctl.load(store, session="saved").series[0].image

    with access.open_for_reading(str(store)) as root:
        table = SymbolTable.from_bytes(kept.load(root, image.symbols))

    assert "0x400110 <solver::relax()>" in Opctl(store)("annotate", "--assembly", "main")
    assert (image.build, table.segments) == ("a1" * 20, [(0, 0x130, 0x400000)])
    assert table.facts == {
        "machine": "EM_X86_64",
        "text_address": 0x400100,
        "has_symtab": 1,
        "debuglink": b"solver.debug",
        "debuglink_crc": 0x12345678,
    }


def test_daemon_takes_its_options_appends_and_compacts(store, tmp_path):
    path, later = tmp_path / "store", RECENT + DAY
    shutil.copytree(store, path)
    for one in (path, *path.rglob("*")):  # A checkout's modes depend on the umask.
        one.chmod(0o700 if one.is_dir() else 0o600)
    before = stacks_of(opctl.load(path))

    with writing(path) as going_on:
        settings = State.load(going_on.root).settings({})
        going_on.begin(at=later, host="node2")
        going_on.flush(counts("[anon]", {1: 5}, start=later), at=later + MINUTE)
        going_on.maintenance = Maintenance(
            going_on.root, going_on.writer, Images(going_on.root), list
        )
        with clock_at(later + 50 * DAY):
            status = maintain(going_on, later + 50 * DAY, retention="1000d")

    assert (settings.keep, settings.image, settings.retention) == ("binaries", (SOLVER,), 60 * DAY)
    assert status.problem is None
    assert named(sound(path)) == NAMED | {("[anon]", "[anon]+0x1", "cpu-clock", 5, 5_000)}
    assert stacks_of(opctl.load(path)) == before
