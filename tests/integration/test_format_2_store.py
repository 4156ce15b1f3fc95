"""What format 2 adds opens whole. Mend the reader, never the fixture.

test_released_store.py checks the sessions that it shares with format 1.
"""

from pathlib import Path

import pytest

import opctl
from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.stacks import TRUNCATED, WHOLE
from opcore.store import access, blocks, entries, journal, kept, layout, samplefile
from opcore.store.job_files import JobReader
from opcore.store.job_record import JobRecord
from opcore.symboltable import SymbolTable
from tests.support.command import ALICE, BOB, Opctl
from tests.support.fullstore import DAY, LATEST, SOLVER, write_format_2
from tests.support.stores import MINUTE

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-2"


@pytest.fixture(scope="module", params=["released", "written now"])
def store(request, tmp_path_factory):
    if request.param == "released":
        return FIXTURE
    path = tmp_path_factory.mktemp("format-2") / "store"
    write_format_2(path)
    return path


def blocks_in(store, pattern):
    files = (path.read_bytes() for path in store.rglob(pattern))
    return [block for data in files for block in blocks.scan(data, data[:8], "").blocks]


def test_it_has_every_kind_of_file_block_column_entry_and_field(store):
    files = [path for path in (store / "samples").rglob("*") if path.is_file()]
    files = [path for path in files if path.name != "complete"]  # It is empty.
    counted = [block.content() for block in blocks_in(store, "*.samples") if block.kind == 2]
    stored = {(one.kind, name) for one in read_entries(store) for name in one.encode()}

    assert {path.read_bytes()[:12] for path in files} == {
        b"OPCTL" + kind + b"\2\0\xfd\xff" for kind in (b"SMP", b"JNL", b"JOB", b"JIX")
    }
    assert {block.kind for block in blocks_in(store, "*.*s")} == {1, 2, 4, 5, 6}
    assert {tag for content in counted for tag in content} == {
        *("series", "images", "event", "app", "cgroup", "job", "guest", "pid", "process_start_ns"),
        *("thread", "cpu", "rank", "thread_name"),
        *("offsets", "samples", "period", "events", "stacks", "names"),
    }
    assert {kind for kind, _ in stored} == {
        *("open", "on", "counts", "off", "flush", "expire", "import", "unsampled", "close")
    }
    assert {name for kind, name in stored if kind == "on"} == {
        *("entry", "host", "events", "filter", "boot", "kernel", "machine", "counted", "separate"),
        *("callgraph", "dependents", "keep", "vmlinux", "writer", "rank", "after_flush", "owner"),
        *("origin", "excerpt"),
    }


def read_entries(store):
    return list(map(journal.decode_entry, blocks_in(store, "journal")))


def library_of(series):
    return next(image for image in series[0].histogram.stacks.images if "/lib" in image.path)


def test_it_is_sound(store):
    verdict = Opctl(store).json("verify")

    assert (verdict["ok"], verdict["problems"]) == (True, [])


def test_kept_symbols_have_their_files_aliases_and_folded_names(store):
    library = library_of(opctl.load(store, session="python").series)

    with access.open_for_reading(str(store)) as root:
        table = SymbolTable.from_bytes(kept.load(root, library.symbols))

    assert [(*table[index], *table.details(index)) for index in range(len(table))] == [
        (0x40, 0x50, "eval", "", ["__eval", "run"], []),
        (0x50, 0x60, "helper", "a.c", [], ["helper", "twin"]),
        (0x60, 0x70, "helper", "b.c", [], []),
        (0x70, 0x80, "plain", "", [], []),
    ]


def test_series_have_their_thread_names_and_symbolic_frames(store):
    series = opctl.load(store, session="python").series
    solver = series[0].image
    library = library_of(series)
    script = Image("/opt/made-up/train.py", "source:" + "ab" * 32)
    step = SymbolicFunction(script, "Net.stép", 40)
    outer = (library, 0x44), (SymbolicFunction(script, "<module>", 1), 90), (solver, 0x104)
    compiled = SymbolicFunction(Image("[anon]"), "jitted\udcff", 0)

    assert {(s.owner, s.host, s.image.path, s.start_ns, s.duration_ns) for s in series} == {
        (ALICE, "node3", SOLVER, LATEST, MINUTE)
    }
    assert {s.key._replace(thread_name=None) for s in series} == {
        Key("cpu-clock", SOLVER, job="4713", pid=950)
    }
    assert {s.key.thread_name: s.histogram.items() for s in series} == {
        "main": [(0x110, 63, 63_000)],
        "w\udcf6rker": [(0x100, 33, 33_000)],
        None: [(0x100, 34, 34_000)],
    }
    assert {s.key.thread_name: s.histogram.stacks.counts() for s in series[:2]} == {
        "main": {
            (WHOLE, (*outer, (step, 42), (solver, 0x110))): (31, 31_000),
            (WHOLE, (*outer, (step, 43), (solver, 0x110))): (32, 32_000),
        },
        "w\udcf6rker": {(TRUNCATED, ((compiled, 0), (step, 0), (solver, 0x100))): (33, 33_000)},
    }


def test_journal_has_the_entries_of_a_recording(store):
    with access.open_for_reading(f"{store}/samples/python") as session:
        found = layout.read_journal(session)

    ((on, ending),) = [(span.on, span.ending) for span in found.spans()]
    assert (on.keep, on.writer, on.rank, on.after_flush) == ("symbols", "made-up", 3, 0)
    assert (on.origin, on.excerpt, ending) == (LATEST - 1, True, "killed")
    assert found.entries[-2] == entries.Unsampled(
        time_ns=LATEST + MINUTE, cpus=[64, 65], cpu_ns=5_000_000, lacks_memory=True
    )
    assert (found.accounting(), found.damage) == ({"stored": 130}, [])


def test_job_records_are_found_by_job_and_by_day(store):
    solver = opctl.load(store, session="python").series[0].image
    finished = JobRecord.decode(
        {"job": "4713", "cluster": "alpha", "host": "node3", "owner": ALICE}
        | {"start_ns": LATEST - DAY, "end_ns": LATEST + MINUTE, "cpus": [0, 1, 64, 65]}
        | {"cpu_ns": 300 * 10**12, "cpu_wait_ns": 2 * 10**9, "oom_kills": 1}
        | {"memory_peak_bytes": 3 << 30, "memory_limit_bytes": 4 << 30}
        | {"read_calls": 5, "read_bytes": 6000, "write_calls": 7, "write_bytes": 8000}
        | {"files": [f"{ALICE}/{samplefile.file_name(solver)}"]}
    )
    sleeper = JobRecord(job="4714", host="node3", start_ns=LATEST, end_ns=LATEST + 1, files=[])
    recording = JobRecord.decode(
        {"host": "node3", "owner": BOB, "start_ns": LATEST + 2, "end_ns": LATEST + MINUTE}
        | {"command": [b"./solver", b"caf\xe9"], "exit_status": -9, "of-a-later-opctl": [1, 2]}
    )

    with access.open_for_reading(f"{store}/samples/python") as session:
        reader = JobReader(session)
        found = [reader.find(job) for job in ("4713", "4714", None)]
        assert found == [[finished], [sleeper], [recording]]
        assert reader.between() == [finished, sleeper, recording]
        assert reader.between(LATEST - DAY, LATEST - DAY + 1) == [finished]

    assert (reader.problems, finished.unknown) == ([], {})
    firsts = (block for block in blocks_in(store, "*.jobs") if block.sequence % 2**32 == 1)
    superseded = [block.content() for block in firsts]
    assert [content["job"] for content in superseded if content.get("is_running")] == ["4713"]
