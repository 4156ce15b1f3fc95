"""Reading many nodes as one profile."""

import csv
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from unittest import mock

import duckdb
import pytest

import opctl
from opanalysis.hosts import Hosts, abbreviate
from opcore.store import kept, owned
from opctld.flush.stagger import Stagger
from opctld.resolve import mounts
from tests.support.clusters import LOG, PERIOD, SECOND, SOLVE, WAIT, write_cluster, write_node
from tests.support.command import Opctl
from tests.support.graphs import write_known
from tests.support.stores import MINUTE, NOON, counts, writing


@pytest.fixture
def nodes(tmp_path):
    return write_cluster(tmp_path)


def samples_by(profile, by):
    return {row[by]: row["samples"] for row in profile.rows(by)}


def test_nodes_add_up_and_stay_apart_by_host_and_rank(nodes):
    profile = opctl.load(nodes)
    assert samples_by(profile, "symbol") == {"solve": 7000, "wait": 9000, "log": 2}
    assert samples_by(profile, "rank") == {0: 4000, 1: 4002, 2: 4000, 3: 4000}
    assert samples_by(profile, "host")["node02"] == 4002
    assert "Hosts:    4: node[01-04]\n" in Opctl(nodes)("report")


def test_each_build_is_named_by_its_own_symbols_and_rates_are_weighted(tmp_path):
    for host, build, period, names in (
        ("x86", "a1", 1000, ("solve", "wait")),
        ("arm", "b2", 3000, ("wait", "solve")),
    ):
        with writing(tmp_path / host) as store:
            table = [(SOLVE, 8, names[0]), (WAIT, 8, names[1])]
            app, kernel = (store.image(p, table, build * 20) for p in ("/opt/app", "[kernel]"))
            store.begin(host=host)
            store.flush(
                counts(app, {SOLVE: 10}, period=period) | counts(kernel, {WAIT: 5}, period=period)
            )

    rows = opctl.load(tmp_path / "*", by="symbol").rows("image,symbol")
    assert [(row["image"], row["build"], row["symbol"], row["events"]) for row in rows] == [
        ("/opt/app", "b2" * 20, "wait", 30_000),
        ("[kernel]", None, "solve", 15_000),
        ("/opt/app", "a1" * 20, "solve", 10_000),
        ("[kernel]", None, "wait", 5_000),
    ]


@pytest.mark.parametrize("by", ["image", "symbol", "host,symbol", "time,app", "user,address"])
def test_adding_up_while_reading_changes_no_report(nodes, tmp_path, by):
    write_known(tmp_path / "stacked")
    assert opctl.load(nodes, by=by).report(by) == opctl.load(nodes).report(by)


def test_what_was_added_up_cannot_be_asked_for(nodes):
    profile = opctl.load(nodes, by="host")
    assert len(profile.series) == 4
    for ask in (lambda: profile.rows("rank"), lambda: profile.rows("host", symbol="solve")):
        with pytest.raises(opctl.UsageError, match="loaded without"):
            ask()


def test_a_kept_file_is_read_once_and_another_node_stands_in_for_a_damaged_one(nodes, tmp_path):
    with mock.patch.object(kept, "load", wraps=kept.load) as load:
        opctl.load(nodes).rows("host,symbol")
    assert load.call_count == 1

    (damaged,) = (tmp_path / "node01/images").iterdir()
    damaged.write_bytes(b"rubbish")
    profile = opctl.load(nodes)
    assert samples_by(profile, "symbol").keys() == {"solve", "wait", "log"}
    assert profile.warnings == [f"{damaged} is damaged; the copy in {tmp_path}/node02 was used"]


def test_missing_and_damaged_nodes_are_named_and_the_rest_is_reported(nodes, tmp_path):
    shutil.rmtree(tmp_path / "node01/samples")
    (cut,) = tmp_path.glob("node04/samples/current/0/*")
    cut.write_bytes(cut.read_bytes()[:-5])
    (archive := tmp_path / "node09.tar.zst").write_bytes(b"no archive")

    options = "--json", "--by", "host", "--host", "node[01-06]", "--archive", archive
    result = Opctl(tmp_path / "%H").attempt("report", *options)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    found = {row["host"]: row["samples"] for row in report["rows"]}
    assert found == {"node02": 4002, "node03": 4000, "node04": 2000}
    assert report["missing_hosts"] == ["node01", "node05", "node06"]
    for text in ("node01 is left out", f"{archive} is left out", "node[01,05-06]", f"{cut}: "):
        assert text in result.stderr


def test_a_node_that_was_not_sampling_then_is_named(nodes, tmp_path):
    write_node(tmp_path, "node05", {SOLVE: 1}, at=NOON - 60 * MINUTE)
    assert opctl.load(nodes).warnings == []
    warnings = opctl.load(nodes, since=NOON // SECOND).warnings
    assert warnings == ["nothing was read of node05 for that time"]


def test_it_fails_when_no_node_has_what_was_asked_for(nodes, tmp_path):
    with pytest.raises(opctl.StoreError, match="no session 'typo'"):
        opctl.load(nodes, session="current,typo")
    with pytest.raises(opctl.StoreError, match="no session directory"):
        opctl.load([tmp_path / "a", tmp_path / "b"])
    with pytest.raises(opctl.StoreError, match="none of those hosts"):
        opctl.load(tmp_path / "%H", host="gpu[1-2]")
    assert "node[01-04]" in opctl.load(nodes, host="gpu1").why_empty


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("node[01-03]", "node01 node02 node03"),
        ("node[01,04],gpu1", "node01 node04 gpu1.example.org"),
        ("node[01-04]!node[02-03]", "node01 node04"),
        ("node[01-04/2],g*", "node01 node03 gpu1.example.org"),
        ("node02, node04", "node02 node04"),
    ],
)
def test_host_takes_names_globs_and_node_sets(nodes, tmp_path, given, expected):
    write_node(tmp_path, "gpu1.example.org", {SOLVE: 1})
    for directories in (nodes, tmp_path / "%H"):
        profile = opctl.load(directories, host=given)
        assert samples_by(profile, "host").keys() == set(expected.split())
        assert profile.report()["accounting"]["stored"] == profile.total
        assert profile.warnings == []


@pytest.mark.parametrize("given", ["node[1-", "n[3-1]", "n[1-99999999999]", "n1!n1", "", "@a:b"])
def test_a_bad_node_set_is_refused(given):
    with pytest.raises(opctl.UsageError, match="--host"):
        Hosts.of([given])


def test_without_the_extra_only_what_needs_it_fails(nodes, tmp_path):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['ClusterShell', 'distributed', 'pyarrow']));"
        "from opctl.cli import main; sys.exit(main())"
    )

    def attempt(*words):
        line = [sys.executable, "-c", program, *words, "--session-dir", nodes]
        return subprocess.run(line, capture_output=True, text=True)

    assert "2: node01,node02" in attempt("report", "--imbalance", "--host", "node01,node02").stdout
    for extra, *words in (
        ("nodesets", "report", "--host", "node[01-02]"),
        ("cluster", "report", "--scheduler", "unused"),
        ("cluster", "export", "-o", tmp_path / "out.parquet"),
    ):
        result = attempt(*words)
        assert result.returncode == 1
        assert f"opctl[{extra}]" in result.stderr
    assert not (tmp_path / "out.parquet").exists()


def test_names_that_are_no_node_set_are_listed():
    assert abbreviate(["n10", "n9", "a b"]) == "a b,n9,n10"


def test_imbalance_counts_a_rank_without_samples_as_zero(nodes):
    report = Opctl(nodes).json("report", "--imbalance")
    assert (report["across"], report["wholes"][0]["units"]) == ("rank", 4)
    keys = "symbol", "min", "mean", "max", "outlier", "outlier_host", "is_significant"
    assert [tuple(row[key] for key in keys) for row in report["rows"]] == [
        ("solve", SECOND, 1.75 * SECOND, 4 * SECOND, 2, "node03", True),
        ("wait", 0, 2.25 * SECOND, 3 * SECOND, 2, "node03", True),
        ("log", 0, PERIOD / 2, 2 * PERIOD, 1, "node02", False),
    ]


def test_imbalance_as_text_and_csv(nodes):
    text = Opctl(nodes)("report", "--imbalance", "--by", "symbol", "-n", 2)
    assert text.split("\n\n")[1].splitlines() == [
        "Seconds of cpu-clock for each of 4 ranks:",
        "     %    min   mean    max  excess  outlier                  symbol",
        "100.00  4.000  4.000  4.002   0.002  rank 1 on node02 high    (all)",
        " 43.74  1.000  1.750  4.000   2.250  rank 2 on node03 high *  solve",
        " 56.24  0.000  2.250  3.000   0.750  rank 2 on node03 low *   wait",
    ]
    assert "--limit hid 2 samples in 1 row" in text
    printed = Opctl(nodes)("report", "--imbalance", "host", "--csv", "--symbol", "wait")
    (row,) = csv.DictReader(io.StringIO(printed))
    assert (row["min"], row["min_at"], row["outlier"]) == ("0", "node03", "node03")


def test_imbalance_compares_time_and_only_among_nodes_with_the_event(tmp_path):
    write_node(tmp_path, "fast", {SOLVE: 9000}, period=1000)
    write_node(tmp_path, "slow", {SOLVE: 900}, period=10_000)
    write_node(tmp_path, "other", {SOLVE: 5}, event="cycles")
    rows = opctl.load(tmp_path / "*").imbalance()["rows"]
    assert {(row["event"], row["excess"], row["outlier"]) for row in rows} == {
        ("cpu-clock", 0, None),
        ("cycles", 0, None),
    }


def test_a_rank_that_never_entered_the_selected_library_still_counts(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        series = counts("/lib/libm.so", {0: 30}, app="/opt/app", rank=0)
        series |= counts("/opt/app", {0: 1}, rank=1) | counts("/opt/other", {0: 1}, rank=2)
        store.flush(series | counts("/lib/libm.so", {0: 7}, app="/opt/app"))
    report = opctl.load(tmp_path, image="libm.so").imbalance(by="image")
    assert [(row["mean"], row["min_at"]) for row in report["rows"]] == [(15_000, 1)]
    assert report["warnings"] == ["samples of no rank are left out: 7"]


def test_imbalance_refuses_what_it_cannot_compare(nodes, tmp_path):
    for directory, words, status, text in (
        (tmp_path / "node01", (), 1, "nothing to compare"),
        (nodes, ("--by", "rank"), 2, "both group by rank"),
        (nodes, ("--tree",), 2, "does not go with --tree"),
    ):
        result = Opctl(directory).attempt("report", "--imbalance", *words)
        assert result.returncode == status
        assert text in result.stderr


def test_parquet_is_read_back_by_duckdb(nodes, tmp_path):
    with writing(tmp_path / "odd") as store:
        store.begin(host="odd")
        image = store.image("/opt/\udcff", [(LOG, 8, "bad\udcffbyte")], "c3" * 20)
        store.flush(counts(image, {LOG: 3}, owner=None))
    Opctl(nodes)("export", "-o", path := tmp_path / "all.parquet")

    def query(text):
        with duckdb.connect() as database:
            database.read_parquet(str(path)).create_view("samples")
            return database.sql(text).fetchall()

    rows = opctl.load(nodes, job=7).rows("host,rank,symbol")
    assert set(
        query(
            "select host, rank, symbol, sum(samples), sum(events) from samples "
            "where job = '7' group by all"
        )
    ) == {(r["host"], r["rank"], r["symbol"], r["samples"], r["events"]) for r in rows}
    times = query("select distinct epoch_ns(time), duration_ns from samples order by 1")
    assert times == [(NOON, MINUTE), (NOON + MINUTE, MINUTE)]
    odd = query("select image, symbol, uid, rank, samples from samples where host = 'odd'")
    assert odd == [(r"/opt/\xff", r"bad\xffbyte", None, None, 3)]


def test_nodes_started_together_flush_at_different_times():
    hosts = [f"node{number:03}" for number in range(1000)]
    waits = [Stagger(host).wait_seconds(10, 1e9) for host in hosts]
    assert all(0 < wait <= 10 for wait in waits)
    assert max(Counter(int(wait) % 10 for wait in waits).values()) < 150


@pytest.mark.parametrize("kind", [b"ext4", b"fuse.bindfs", b"nfs4", b"lustre"])
def test_only_nodes_whose_store_is_on_a_file_server_flush_in_turn(tmp_path, monkeypatch, kind):
    entry = mounts._Entry(1, 1, kind, b"", [])
    monkeypatch.setattr(mounts._own, "get", lambda _: entry)
    with owned.own(str(tmp_path / os.uname().nodename)) as root:
        stagger = Stagger.of(root)

    waits = stagger.first_wait_seconds(10, 1e9 + 3), round(stagger.wait_seconds(10, 1e9 + 3), 3)
    assert (waits == (10, 7)) == (kind in (b"ext4", b"fuse.bindfs"))


def test_a_node_keeps_its_turn_however_late_it_wakes():
    stagger, times = Stagger("node7"), [1e9]
    for lateness in (0, 0.3, -0.01, 4, 0):
        times.append(times[-1] + stagger.wait_seconds(10, times[-1]) + lateness)
    gaps = [after - before for before, after in itertools.pairwise(times[1:])]
    assert gaps == pytest.approx([10.3, 9.69, 14, 6.01], abs=1e-3)
