"""Each line above and below a report's rows, under each kind of selection, on a known store."""

import pickle
import subprocess
from pathlib import Path

import pytest

import opctl
from opanalysis.archives.writing import write_archive
from opanalysis.exports.html.contents import gather
from opanalysis.exports.options import Options
from opanalysis.render import table
from opanalysis.reports.view import View
from opanalysis.times import format_local
from opanalysis.warning_list import Warnings, uncollapsed
from opcore.model.stacks import TRUNCATED
from opcore.store import owned
from tests.support.command import OPCTL, Opctl
from tests.support.entries import entry_of
from tests.support.maintenance import maintain
from tests.support.stores import MINUTE, NOON, clock_at, counts, stacks, writing

ALICE, BOB = 61001, 61002
LATER = NOON + 10 * MINUTE
HALF = MINUTE // 2


def begin(store, at, host, frequency, events=("cpu-clock",)):
    described = [{"name": name, "frequency": frequency} for name in events]
    note(store, at, "on", {"host": host, "events": described, "filter": {}})


def note(store, at, kind, details):
    with clock_at(at):
        store.writer.note(entry_of(kind, details))
        store.writer.commit()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """On n1, Alice's job 1 runs cleanly. After a pause, all goes wrong for Bob's job 2.

    Her job 3 runs beside it, and her job 4 on n2.
    """
    top = tmp_path_factory.mktemp("cluster")
    with writing(top / "n1") as store:
        good, library, beside = (
            store.image(f"/bin/{name}", [(0, 16, name)], name[0].encode().hex() * 20)
            for name in ("good", "library", "beside")
        )
        begin(store, NOON, "n1", 99)
        clean = {"owner": ALICE, "job": "1", "pid": 11, "cpu": 0}
        whole = stacks({((good, 1),): 60, ((good, 1), (library, 1)): 40}, **clean)
        store.flush(whole, at=NOON + MINUTE)
        note(store, NOON + MINUTE, "off", {"cause": "paused"})
        begin(store, LATER, "n1", 499, ("cpu-clock", "page-faults"))
        bad = {"owner": BOB, "job": "2", "pid": 22, "cpu": 1, "start": LATER, "app": "/bin/gone"}
        third = {"owner": ALICE, "job": "3", "pid": 33, "cpu": 2, "start": LATER}
        store.flush(
            counts("/bin/gone", {1: 7}, **bad)
            | counts("[unknown]", {1: 3}, **bad)
            | stacks({((library, 1),): 2}, root=TRUNCATED, **bad)
            | stacks({((beside, 1),): 20}, **third)
            | counts(beside, {1: 5}, event="page-faults", **third),
            at=LATER + MINUTE,
            unknown_file_gone=7,
            unknown_no_mapping=3,
            truncated_too_deep=2,
            lost=11,
            throttles=2,
            dropped_table_full=4,
            filtered_idle=50,
        )
    with writing(top / "n2") as store:
        begin(store, NOON, "n2", 199)
        store.flush(counts(store.image("/bin/far", [(0, 16, "far")]), {1: 9}, owner=ALICE, job="4"))
    return top / "n*"


def span(start_ns, end_ns):
    return f"{format_local(start_ns)} to {format_local(end_ns)}"


NAMELESS = "/bin/gone has no names"
FATES = "50 filtered, 4 dropped, 11 lost"
CLEAN = "0 filtered, 0 dropped, 0 lost"
LOSSES = {
    "Filtered": "50 idle",
    "Dropped": "4 for want of room in memory",
    "Kernel": "11 samples lost to a full ring (raise --buffer-size), "
    "2 times throttled, so totals are low (lower --frequency)",
}
WIDE_LOSSES = {
    label: "machine-wide, " + text.replace("are low", "may be low")
    for label, text in LOSSES.items()
}
UNKNOWN = {
    "Unknown": "3 at addresses with no known mapping, "
    "7 in files that had gone, or could not be read in time"
}
FIRST = {
    "Event": "cpu-clock at 99 Hz",
    "Span": span(NOON, NOON + MINUTE),
    "Hosts": "1: n1",
    "Samples": f"100 stored, {CLEAN}",
    "Stacks": "0.00% truncated (0 of 100 samples)",
}
SECOND = {
    "Event": "cpu-clock at 499 Hz | page-faults at 499 Hz",
    "Span": span(LATER, LATER + MINUTE),
    "Hosts": "1: n1",
}
BOBS = SECOND | WIDE_LOSSES | UNKNOWN
BOBS |= {
    "Samples": f"12 selected of 37 stored; machine-wide, {FATES}",
    "Stacks": "100.00% truncated (12 of 12 samples of cpu-clock)",
    "Cut": "machine-wide, 2 for being too deep",
}
FAR = {
    "Event": "cpu-clock at 199 Hz",
    "Span": span(NOON, NOON + MINUTE),
    "Samples": f"9 stored, {CLEAN}",
}
EVERYTHING = LOSSES | UNKNOWN
EVERYTHING |= {
    "Event": "cpu-clock | page-faults at 499 Hz",
    "Span": span(NOON, LATER + MINUTE),
    "Hosts": "2: n[1-2]",
    "Paused": "1 time, for 540.0 s; nothing is sampled while the counters are lent out",
    "Samples": f"146 stored, {FATES}",
    "Stacks": "14.89% truncated (21 of 141 samples of cpu-clock)",
    "Cut": "2 for being too deep",
}
LATE = SECOND | LOSSES | UNKNOWN
LATE |= {
    "Samples": f"37 stored, {FATES}",
    "Stacks": "37.50% truncated (12 of 32 samples of cpu-clock)",
    "Cut": "2 for being too deep",
}
del LATE["Hosts"]
BESIDE = SECOND | WIDE_LOSSES
BESIDE |= {
    "Samples": f"25 selected of 37 stored; machine-wide, {FATES}",
    "Stacks": "0.00% truncated (0 of 20 samples of cpu-clock)",
}
FAULTS = SECOND | WIDE_LOSSES
FAULTS |= {
    "Event": "page-faults at 499 Hz",
    "Samples": f"5 selected of 37 stored; machine-wide, {FATES}",
}
EARLY = {label: text for label, text in FIRST.items() if label != "Hosts"}
# A selection, the nodes that it is of, all lines of its header, and whether /bin/gone is in it.
CASES = [
    ({}, "n1 n2", EVERYTHING, True),
    ({"session": "current"}, "n1 n2", EVERYTHING, True),
    ({"image": "/bin/good"}, "n1", FIRST, False),
    ({"through": "/bin/good"}, "n1", FIRST, False),
    ({"job": 1}, "n1", FIRST, False),
    ({"pid": 11}, "n1", FIRST, False),
    ({"cpu": 0}, "n1", FIRST, False),
    ({"image": "/bin/gone"}, "n1", BOBS, True),
    ({"job": 2}, "n1", BOBS, True),
    ({"user": BOB}, "n1", BOBS, True),
    ({"image": "/bin/beside"}, "n1", BESIDE, False),
    ({"job": 3}, "n1", BESIDE, False),
    ({"event": "page-faults"}, "n1", FAULTS, False),
    ({"job": 4}, "n2", FAR | {"Hosts": "1: n2"}, False),
    ({"host": "n2"}, "n2", FAR, False),
    ({"host": "n1", "until": "2026-01-01T12:01Z"}, "n1", EARLY, False),
    ({"host": "n1", "since": "2026-01-01T12:10Z"}, "n1", LATE, True),
    ({"host": "n1", "at": "2026-01-01T12:10Z"}, "n1", LATE, True),
]
cases = pytest.mark.parametrize(
    ("selection", "nodes", "lines", "is_nameless"), CASES, ids=[str(c[0]) for c in CASES]
)


def header_of(report):
    lines = {}
    for line in table.header(report):
        label, _, text = line.partition(":")
        lines[label] = " | ".join(filter(None, (lines.get(label), text.strip())))
    return lines


@cases
def test_text_and_json(cluster, selection, nodes, lines, is_nameless):
    report = opctl.load(cluster, **selection).report("symbol")

    stores = " | ".join(f"{cluster.parent / node} (session current)" for node in nodes.split())
    assert header_of(report) == lines | {"Store": stores}
    assert [w.partition(":")[0] for w in report["warnings"]] == [NAMELESS] * is_nameless
    accounting = report["accounting"]
    assert accounting.get("unknown_file_gone", 0) == 7 * is_nameless
    assert accounting.get("unknown_no_mapping", 0) == 3 * is_nameless
    assert accounting["lost"] == 11 * ("Kernel" in lines)
    assert (report["accounting_scope"] == "machine") == ("machine-wide" in lines["Samples"])


@cases
def test_page(cluster, selection, nodes, lines, is_nameless):
    page = gather(opctl.load(cluster, **selection), Options(source=False))

    (side,) = page["sides"]
    reasons = {label: lines[label] for label in (*LOSSES, "Unknown", "Cut") if label in lines}
    assert {label.capitalize(): text for label, text in side["reasons"]} == reasons
    assert (" | ".join(side["events"]), side["hosts"]) == (lines["Event"], nodes.split())
    assert side["stores"] == [f"{cluster.parent / n} (session current)" for n in nodes.split()]
    assert side["isMachineWide"] == ("machine-wide" in lines["Samples"])
    assert any(warning.startswith(NAMELESS) for warning in page["warnings"]) == is_nameless


@pytest.mark.parametrize("by", ["symbol", "image,symbol"])
@pytest.mark.parametrize(
    ("rows", "hid", "is_nameless"),
    [
        ({"symbol": "good"}, "The symbol filter hid 72 samples (54.55% of cpu-clock).", False),
        (
            {"exclude_symbol": "good"},
            "The symbol filter hid 60 samples (45.45% of cpu-clock).",
            True,
        ),
        ({"view": View(limit=3)}, "--limit hid 10 samples in 2 rows (7.58% of cpu-clock).", False),
        ({"view": View(limit=4)}, "--limit hid 3 samples in 1 row (2.27% of cpu-clock).", True),
        ({"view": View(10)}, "--threshold hid 10 samples in 2 rows (7.58% of cpu-clock).", False),
    ],
)
def test_hidden_rows(cluster, by, rows, hid, is_nameless):
    report = opctl.load(cluster, host="n1").report(by, inclusive=False, **rows)

    assert hid in table.render(report)
    assert header_of(report)["Unknown"].startswith("of all selected samples, shown or not, 3 at")
    assert [w.partition(":")[0] for w in report["warnings"]] == [NAMELESS] * is_nameless


@pytest.mark.parametrize("words", ["-l -n 1", "--tree -t 20", "--calls good", "--imbalance -n 1"])
def test_the_command_names_its_store_and_warns_of_no_hidden_image(cluster, words):
    result = Opctl(cluster).attempt("report", *words.split())

    assert result.stdout.startswith(f"Store:    {cluster.parent}/n1 (session current)\n")
    assert NAMELESS not in result.stderr


@pytest.mark.parametrize(
    ("words", "is_nameless"),
    [("/bin/good", False), ("/bin/gone", True), ("event:cpu-clock -t 10", False)],
)
def test_opreport(cluster, words, is_nameless):
    line = [Path(OPCTL).with_name("opreport"), "-l", "-m", "all", *words.split()]
    line += ["--session-dir", cluster.parent / "n1"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)

    assert "Counted cpu-clock events" in result.stdout
    assert "page-faults" not in result.stdout
    assert (NAMELESS in result.stderr) == is_nameless


def test_an_archive_of_a_selection_says_what_the_selection_did(cluster, tmp_path):
    write_archive(opctl.load(cluster, job=3), tmp_path / "job")

    lines = header_of(opctl.load(archive=tmp_path / "job").report())

    assert lines["Samples"] == f"25 stored; machine-wide, {FATES}"
    assert lines.keys() & {"Unknown", "Cut"} == set()
    assert lines["Kernel"] == WIDE_LOSSES["Kernel"]


def test_an_archive_says_what_its_recording_lacks(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(counts("[kernel]", {1: 1}), at=NOON + HALF)
        note(store, NOON + HALF, "unsampled", {"cpus": [3], "cpu_ns": 10**7})
        note(store, NOON + HALF, "off", {"cause": "killed"})
    profile = opctl.load(tmp_path / "store")
    told = list(profile.warnings)

    write_archive(profile, tmp_path / "archive")

    assert len(told) == 2
    assert opctl.load(archive=tmp_path / "archive").warnings == told


def test_expiry_is_told_of_the_job_that_it_cut_and_of_no_other(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        for minute, job in ((0, "1"), (1, "1"), (30, "2")):
            start = NOON + minute * MINUTE
            store.flush(counts("[kernel]", {1: 10}, start=start, job=job), at=start + MINUTE)
        maintain(store, NOON + 61 * MINUTE + HALF, retention="1h")

    def expired(**selection):
        return opctl.load(tmp_path, **selection).report()["accounting"].get("expired", 0)

    assert (expired(), expired(job=1), expired(job=2)) == (10, 10, 0)
    assert expired(since="2026-01-01T12:20Z") == 0


def test_a_pause_that_a_save_cut_short_does_not_last_for_ever(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts("[kernel]", {1: 1}))
        note(store, NOON + MINUTE, "off", {"cause": "paused"})
        owned.save_current(store.root, "night")
        store.writer.forget_session()
        store.begin(at=LATER)
        store.flush(counts("[kernel]", {1: 1}, start=LATER), at=LATER + MINUTE)

    assert [pause["seconds"] for pause in opctl.load(tmp_path, since=0).report()["pauses"]] == [540]


def test_a_hundred_like_warnings_are_one(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        for number in range(100):
            store.flush(counts(f"/opt/my tests/t{number:02}", {1: 1 + (number == 50)}))
    stored = Opctl(tmp_path)

    (warning,) = stored.json("report", "-l")["warnings"]
    assert warning.startswith("/opt/my tests/t00 has no names")
    assert "99 more like it, such as of /opt/my tests/t01, " in warning
    assert stored.attempt("report", "-l").stderr == f"opctl: warning: {warning}\n"
    assert stored.attempt("report", "-lv").stderr.count("opctl: warning:") == 100
    assert stored.attempt("export", "-o", tmp_path / "a.pb.gz").stderr.count("has no names") == 1
    (warning,) = stored.json("report", "-ln1")["warnings"]
    assert warning.startswith("/opt/my tests/t50 has no names")
    assert "more like it" not in warning


def test_only_similar_warnings_are_collapsed():
    given = [f"/lib/{n}.so has no lines: no file of build {n}ab was found" for n in range(6)]
    given += [f"/lib/{n}.so has no names: it is stripped" for n in range(5)]
    warnings = Warnings(["first"])
    warnings += given + given

    assert warnings[0] == "first"
    assert warnings[1].startswith(f"{given[0]} (and 5 more like it")
    assert warnings[2:] == given[6:]
    assert (
        uncollapsed(warnings)
        == uncollapsed(pickle.loads(pickle.dumps(warnings)))
        == ["first", *given]
    )
