"""Reports on stores whose contents are known."""

import contextvars
import csv
import io
import json
import os
import re
from datetime import UTC, datetime

import pytest

import opctl
from opanalysis import progress
from opanalysis.render.bars import Bars
from opanalysis.times import parse_time_ns
from opcore.errors import UsageError
from tests.support.checks import assert_refused, wait_until
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing

UTC_ENVIRONMENT = os.environ | {"TZ": "UTC"}


@pytest.fixture
def stored(tmp_path):
    with writing(tmp_path) as store:
        app = store.image("/opt/xhpl", [(0x100, 0x100, "dgemm_"), (0x300, 0x10, "main")])
        kernel = store.image("[kernel]", [(0, 0x40, "schedule")])
        store.begin(at=NOON + MINUTE // 2)
        store.flush(counts(app, {0x100: 300, 0x180: 150, 0x300: 50, 0x250: 4}), filtered_idle=90)
        later = {"start": NOON + MINUTE, "owner": 61001}
        store.flush(
            counts(kernel, {8: 60}, app="/opt/xhpl", **later)
            | counts(kernel, {8: 36}, app="/bin/sh", **later),
            at=NOON + MINUTE + 10**10,
            lost=7,
            throttles=2,
        )
    return Opctl(tmp_path)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("image", []), ("symbol", ["-l"]), ("app-time", ["--by", "app,time", "--image", "xhpl"])],
)
def test_text(stored, golden, name, arguments):
    golden(f"report-{name}.txt", stored("report", *arguments, env=UTC_ENVIRONMENT))


def test_json_has_every_row_and_the_accounting(stored):
    report = stored.json("report", "-l")

    assert report["total"] == 600 == sum(row["samples"] for row in report["rows"])
    expected = {"image": "/opt/xhpl", "symbol": "dgemm_", "samples": 450, "events": 450000}
    assert report["rows"][0].items() >= (expected | {"percent": 75.0}).items()
    assert report["accounting"].items() >= {"filtered": 90, "lost": 7, "throttles": 2}.items()
    assert report == opctl.load(stored.session_dir).report("image,symbol")


@pytest.mark.parametrize(
    ("selection", "total"),
    [
        ({"image": "/opt/xhpl"}, 564),
        ({"image": "[kernel]"}, 96),
        ({"image": ["/bin/s?"]}, 36),
        ({"user": 61001}, 96),
        ({"user": "root"}, 504),
        ({"host": "node*"}, 600),
        ({"host": "elsewhere"}, 0),
        ({"since": "2026-01-01T12:01Z"}, 96),
        ({"until": "2026-01-01 13:01 +01:00"}, 504),
    ],
)
def test_selection(stored, selection, total):
    assert opctl.load(stored.session_dir, **selection).total == total


def test_span_is_that_of_whole_slices_while_sampling_was_on(stored):
    span = stored.json("report", "--since", "2026-01-01T12:01:05Z")["span"]

    assert span == {"start": "2026-01-01T12:01:00Z", "end": "2026-01-01T12:01:10Z"}


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["--by", "thread"], 1, "--separate thread"),
        (["--pid", "7"], 1, "--separate process"),
        (["--cpu", "0"], 1, "--separate cpu"),
        (["--rank", "0"], 1, "--separate rank"),
        (["--thread", "7"], 1, "--separate thread"),
        (["--rank", "first"], 2, "not a number or a range"),
        (["--event", "cycles"], 1, "--event cycles"),
        (["--by", "symbl"], 2, "did you mean symbol"),
        (["--session", "curent"], 1, "did you mean current"),
        (["--session", "../x"], 2, "not a session name"),
        (["--sort", "symbol"], 2, "add it to --by"),
        (["--threshold", "nan"], 2, "from 0 to 100"),
        (["--limit", "0"], 2, "above 0"),
        (["--since", "soon"], 2, "yesterday"),
        (["--since", "1h", "--until", "2h"], 2, "swap"),
    ],
)
def test_impossible_request_names_its_cure(stored, arguments, status, phrase):
    assert_refused(stored.attempt("report", *arguments), status, phrase)


def test_stores_add_up_exactly_beyond_32_bits_and_by_events_across_rates(tmp_path):
    for name, period in (("a", 1000), ("b", 3000)):
        with writing(tmp_path / name) as store:
            store.begin()
            store.flush(counts("/both", {0: 2**32 - 1}) | counts(f"/{name}", {0: 9}, period=period))

    rows = {row["image"]: row for row in opctl.load(tmp_path / "*").rows()}

    assert rows["/both"]["samples"] == 2**33 - 2
    assert rows["/b"]["percent"] == pytest.approx(3 * rows["/a"]["percent"])


def test_several_events_stand_side_by_side_and_never_add_up(tmp_path, golden):
    with writing(tmp_path) as store:
        store.begin("cycles", "page-faults")
        store.flush(
            counts("/a", {0: 30}, event="cycles")
            | counts("/b", {0: 10}, event="cycles")
            | counts("/b", {0: 5}, event="page-faults")
        )

    golden("report-events.txt", Opctl(tmp_path)("report", env=UTC_ENVIRONMENT))


def test_names_cannot_drive_the_terminal(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts(store.image("/e\x1b[2J\n", [(0, 1, "f\x9b\udcff\u202e")]), {0: 1}))

    last_line = Opctl(tmp_path)("report", "-l").splitlines()[-1]

    assert last_line.split()[2:] == [r"e\x1b[2J\x0a", r"f\xc2\x9b\xff\xe2\x80\xae"]


def test_sessions_lists_totals_and_spans(stored):
    stored("save", "monday")

    (session,) = stored.json("sessions")["sessions"]

    assert session.items() >= {"name": "monday", "samples": 600, "events": ["cpu-clock"]}.items()
    assert (session["start"], session["end"]) == ("2026-01-01T12:00:30Z", "2026-01-01T12:01:10Z")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h", "2026-03-05T08:30Z"),
        ("1h30m", "2026-03-05T09:00Z"),
        ("3 days ago", "2026-03-02T10:30Z"),
        ("Yesterday", "2026-03-04T00:00Z"),
        ("yesterday 14:05", "2026-03-04T14:05Z"),
        ("03:00", "2026-03-05T03:00Z"),
        ("23:00", "2026-03-04T23:00Z"),
        ("last tuesday at 3am", "2026-03-03T03:00Z"),
        ("thu", "2026-02-26T00:00Z"),
        ("2026-03-01T03:00+02:00", "2026-03-01T01:00Z"),
        ("2026-03-01 03:00:00 UTC", "2026-03-01T03:00Z"),
        ("@1772334000", "2026-03-01T03:00Z"),
    ],
)
def test_times_as_people_type_them(typed, meant):
    now = datetime(2026, 3, 5, 10, 30, tzinfo=UTC)

    assert parse_time_ns(typed, now) == datetime.fromisoformat(meant).timestamp() * 10**9


def test_time_without_a_zone_is_local(stored):
    environment = os.environ | {"TZ": "XXX-5"}

    text = stored("report", "--since", "2026-01-01 17:01", env=environment)

    assert "96 stored" in text
    assert "2026-01-01 17:01:00 XXX" in text


@pytest.mark.parametrize("typed", ["", "5", "01/02/2026", "25:00", "13pm", "2026-13-01", "9e99d"])
def test_unclear_time_is_refused(typed):
    with pytest.raises(UsageError):
        parse_time_ns(typed)


RELAX = (
    "void solver::Grid<std::vector<double, std::allocator<double> >, std::less<double> >"
    "::relax<3>(std::vector<double, std::allocator<double> > const&, int) const"
)


def symbols_of(command, *arguments):
    return [row["symbol"] for row in command.json("report", "-l", *arguments)["rows"]]


def store_with_names(folder, *names):
    with writing(folder) as store:
        store.begin()
        image = store.image("/app", [(index, 1, name) for index, name in enumerate(names)])
        store.flush(counts(image, {index: len(names) - index for index in range(len(names))}))
    return Opctl(folder)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--threshold", "10%"], ["dgemm_", "schedule"]),
        (["--threshold", "75"], ["dgemm_"]),
        (["--limit", "3"], ["dgemm_", "schedule", "main"]),
        (["--reverse", "--limit", "2"], ["xhpl+0x250", "main"]),
        (["--sort", "symbol"], ["dgemm_", "main", "schedule", "xhpl+0x250"]),
        (["--sort", "image,samples"], ["dgemm_", "main", "xhpl+0x250", "schedule"]),
        (["--symbol", "m*", "--symbol", "sched*"], ["schedule", "main"]),
        (["--symbol", "*m*", "--exclude-symbol", "main"], ["dgemm_"]),
    ],
)
def test_rows_are_chosen_and_ordered(stored, arguments, expected):
    assert symbols_of(stored, *arguments) == expected


def test_text_says_what_each_option_hid(stored, golden):
    options = "--exclude-symbol", "main", "--threshold", "1", "--limit", "1"

    golden("report-hidden.txt", stored("report", "-l", *options, env=UTC_ENVIRONMENT))


def test_symbol_filter_works_under_any_grouping_and_keeps_the_total(stored):
    report = stored.json("report", "--by", "app", "--symbol", "schedule")

    assert [(row["app"], row["percent"]) for row in report["rows"]] == [
        ("/opt/xhpl", 10.0),
        ("/bin/sh", 6.0),
    ]
    assert report["hidden"] == {"symbol": [{"event": "cpu-clock", "samples": 504, "percent": 84.0}]}


@pytest.mark.parametrize(
    ("name", "glob"),
    [
        (RELAX, "relax"),
        (RELAX, "solver::Grid::relax"),
        (RELAX, "*std::less*"),
        ("(anonymous namespace)::step(int)", "step"),
        ("Row<int>::operator[](unsigned long)", "Row::operator[]"),
        ("operator new(unsigned long)", "operator new"),
        ("<app::Tree as core::ops::Drop>::drop", "drop"),
        ("work(int) [clone .cold]", "work"),
    ],
)
def test_symbol_matches_by_full_or_base_name(tmp_path, name, glob):
    store_with_names(tmp_path, name, "relaxed(int)")

    assert [row["symbol"] for row in opctl.load(tmp_path).rows("symbol", symbol=glob)] == [name]


def test_only_text_shortens_names_and_rows_that_then_look_alike_stay_apart(tmp_path):
    names = RELAX, RELAX.replace("double", "float")
    command = store_with_names(tmp_path, *names)

    short = command("report", "-l")

    assert short.count("relax") == 2
    assert "std::allocator" not in short
    for option in ("--full-names", "--json", "--csv"):
        assert all(name in command("report", "-l", option) for name in names)


def test_awkward_names_survive_json_and_csv_and_stay_text(tmp_path):
    names = ["a b", 'a,"b"', "a\nb", "a\udcffb", r"a\xffb", "=1+1", " @x", "'-x", "\x1b[2J\r\x9b"]
    command = store_with_names(tmp_path, *names)

    text = command("report", "-l", "--csv")

    cells = [row["symbol"] for row in csv.DictReader(io.StringIO(text))]
    assert [from_csv(cell) for cell in cells] == names == symbols_of(command)
    assert cells[:3] == names[:3]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert text.replace("\n", "").isprintable()
    assert command("report", "-l", "--json").strip().isprintable()


def from_csv(cell):
    """As docs/reference/reports.md says."""
    raw = cell.removeprefix("'").encode()
    return os.fsdecode(re.sub(rb"\\x(..)", lambda match: bytes([int(match[1], 16)]), raw))


def test_csv(stored, golden):
    golden("report-symbol.csv", stored("report", "-l", "--csv"))


def test_by_time_reads_in_time_order_and_numbers_sort_by_value(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        for minute, cpu in enumerate((10, 9, 100)):
            store.flush(counts("/a", {0: 1 + minute}, start=NOON + minute * MINUTE, cpu=cpu))
    command = Opctl(tmp_path)

    by_time = command.json("report", "--by", "time")["rows"]
    by_cpu = command.json("report", "--by", "cpu", "--sort", "cpu")["rows"]

    assert [row["samples"] for row in by_time] == [1, 2, 3]
    assert [row["cpu"] for row in by_cpu] == [9, 10, 100]


def test_threshold_keeps_a_line_that_is_large_in_any_event(tmp_path):
    with writing(tmp_path) as store:
        store.begin("cycles", "page-faults")
        store.flush(
            counts("/a", {0: 98}, event="cycles")
            | counts("/b", {0: 1}, event="cycles")
            | counts("/c", {0: 1}, event="cycles")
            | counts("/b", {0: 5}, event="page-faults")
        )

    report = Opctl(tmp_path).json("report", "--threshold", "5", "--sort", "page-faults")

    assert [row["image"] for row in report["rows"]] == ["/b", "/b", "/a"]


def test_verbose_tells_where_it_looked_without_spoiling_json(stored):
    result = stored.attempt("report", "-l", "--json", "--verbose")

    assert json.loads(result.stdout)["total"] == 600
    assert f"/opt/xhpl (build {'b1' * 20})\n  " in result.stderr


def test_progress_shows_while_one_long_step_lasts_and_ends_with_a_failure(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    def work():
        progress.listener.set(Bars(timeout_seconds=0))
        for _ in progress.steps([1, 2], "Naming [bold]samples"):
            wait_until(lambda: "Naming [bold]samples" in capsys.readouterr().err)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        contextvars.copy_context().run(work)

    show_cursor = "\x1b[?25h"
    assert show_cursor in capsys.readouterr().err


def test_plain_report_imports_nothing_that_only_other_work_needs(stored):
    result = stored.attempt("report", "-l", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "opanalysis.aggregate" in imported
    assert not imported & {"rich", "tarfile", "csv", "opanalysis.render.bars"}


def test_one_address_in_two_images_is_two_rows(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts("/opt/a", {0x40: 5}) | counts("/opt/b", {0x40: 3}))

    report = Opctl(tmp_path).json("report", "--by", "user,address")

    assert report["by"] == ["user", "image", "address"]
    rows = [(row["image"], row["address"], row["samples"]) for row in report["rows"]]
    assert rows == [("/opt/a", "0x40", 5), ("/opt/b", "0x40", 3)]


@pytest.mark.parametrize(
    ("word", "cure"),
    [
        ("--treshold=1", "did you mean --threshold?"),
        ("--exclude", "did you mean --exclude-symbol?"),
        ("./app", "--image PROGRAM"),
        ("--no-vmlinux", "leave it out"),
        ("--zzz", "see `opctl report --help`"),
    ],
)
def test_word_that_is_not_taken_gets_a_cure(stored, word, cure):
    assert_refused(stored.attempt("report", word), 2, word, cure)


def test_choice_of_nothing_says_where_the_names_are(stored):
    assert "`opctl report -l` lists" in stored("report", "-l", "--symbol", "absent")
    assert "`opctl report --by app,image` lists" in stored("report", "--image", "absent")


def test_store_given_as_an_archive(stored):
    result = stored.attempt("report", "--archive", stored.session_dir)

    assert_refused(result, 1, "not an opctl archive", "--session-dir")
