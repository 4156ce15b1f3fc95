"""`report --imbalance` across threads, and by inclusive cost."""

import pytest

import opctl
from tests.support.checks import assert_refused
from tests.support.clusters import write_cluster
from tests.support.command import Opctl
from tests.support.graphs import MILLISECOND, joined, named_stacks, places
from tests.support.stores import counts, writing

FUNCTIONS = {
    "/opt/app": ["main", "setup", "solve", "log", "compress"],
    "/opt/other": ["crunch"],
    "/lib/libgomp.so.1": ["barrier"],
    "/lib/libmpi.so.40": ["progress"],
    "/lib/libopenblas.so.0": ["dgemm"],
    "/lib/libm.so.6": ["exp"],
    "[kernel]": ["schedule"],
}
# Thread 12 got no work and only waited. The two after it are a progress thread and a logger.
HYBRID = {
    10: {"setup": 300, "solve": 900, "progress": 500, "schedule": 1},
    11: {"solve": 300, "barrier": 600},
    12: {"barrier": 900},
    13: {"progress": 2000, "schedule": 5},
    14: {"log": 40, "schedule": 5},
}


def write(folder, *processes, host="node1"):
    """Each process is its samples by thread and function, and its key. Its first thread is main."""
    with writing(folder) as store:
        at = places(store, FUNCTIONS)
        parts = [
            counts(
                at[name][0],
                {at[name][1]: samples},
                period=MILLISECOND,
                **{"app": "/opt/app", "pid": min(threads), "thread_name": "app"} | key,
                thread=thread,
            )
            for threads, key in processes
            for thread, functions in threads.items()
            for name, samples in functions.items()
        ]
        store.begin(host=host)
        store.flush(joined(*parts))
    return Opctl(folder)


def spreads(report):
    return {
        row["symbol"]: tuple(row[name] / MILLISECOND for name in ("min", "mean", "max"))
        for row in report["rows"]
    }


def test_an_idle_worker_counts_and_helper_threads_do_not(tmp_path):
    report = write(tmp_path, (HYBRID, {})).json("report", "--imbalance")

    assert (report["across"], report["program"]) == ("thread", "/opt/app")
    assert report["wholes"][0]["units"] == 3
    assert spreads(report)["solve"] == (0, 400, 900)
    assert spreads(report)["setup"] == (0, 100, 300)
    assert "log" not in spreads(report)
    (warning,) = report["warnings"]
    assert "left out: 2, with 2,050 samples" in warning


def test_a_symbol_filter_keeps_the_workers_that_missed_the_function(tmp_path):
    write(tmp_path, (HYBRID, {}))

    report = opctl.load(tmp_path).imbalance("thread", symbol="setup")

    assert spreads(report) == {"setup": (0, 100, 300)}


def test_a_main_thread_that_did_everything_is_compared_with_its_team(tmp_path):
    write(tmp_path, ({10: {"solve": 80}, 11: {"barrier": 5}}, {}))

    report = opctl.load(tmp_path).imbalance()

    assert (spreads(report)["solve"], report["warnings"]) == ((0, 40, 80), [])


def test_workers_may_run_nothing_but_a_library(tmp_path):
    write(tmp_path, ({10: {"main": 5, "dgemm": 60}, 11: {"dgemm": 40}, 12: {"log": 3}}, {}))

    assert spreads(opctl.load(tmp_path).imbalance())["dgemm"] == (40, 50, 60)


@pytest.mark.parametrize(
    ("symbol", "program", "expected"),
    [
        (None, "/opt/app", {"solve": (100, 200, 300)}),
        ("compress", "/opt/app", {"compress": (10, 20, 30)}),
        ("crunch", "/opt/other", {"crunch": (50, 60, 70)}),
    ],
)
def test_one_pool_of_one_program_is_compared(tmp_path, symbol, program, expected):
    pools = {10: {"solve": 300}, 11: {"solve": 100}, 12: {"compress": 10}, 13: {"compress": 30}}
    other = {20: {"crunch": 50}, 21: {"crunch": 70}}
    write(tmp_path, (pools, {}), (other, {"app": "/opt/other"}))

    report = opctl.load(tmp_path).imbalance("thread", symbol=symbol)

    assert (report["program"], spreads(report)) == (program, expected)
    assert any(f"programs other than {program}" in warning for warning in report["warnings"])


def test_threads_without_common_work_are_all_compared_with_a_warning(tmp_path):
    write(tmp_path, ({10: {"solve": 30}, 11: {"compress": 10}}, {}))

    report = opctl.load(tmp_path).imbalance()

    assert (report["wholes"][0]["min_at"], report["wholes"][0]["max_at"]) == (11, 10)
    assert "so all are compared" in report["warnings"][0]


def test_ranks_stay_the_default_and_one_rank_has_its_own_threads(tmp_path):
    even = {20: {"solve": 500}, 21: {"solve": 500}}
    cli = write(tmp_path, (HYBRID, {"rank": 0}), (even, {"rank": 1}))

    one = cli.json("report", "--rank", 1, "--imbalance", "thread")
    both = cli.json("report", "--imbalance", "thread")

    assert cli.json("report", "--imbalance")["across"] == "rank"
    assert (spreads(one), one["warnings"]) == ({"solve": (500, 500, 500)}, [])
    assert spreads(both)["solve"] == (0, 440, 900)
    assert "2 processes" in both["warnings"][-1]
    text = cli("report", "--rank", 0, "--imbalance", "--symbol", "solve")
    assert "for each of 3 threads of /opt/app:" in text
    assert "thread 10 (app) of rank 0 high *" in text
    columns = cli("report", "--imbalance", "thread", "--csv").splitlines()[0]
    assert columns.endswith("outlier_host,outlier_rank,outlier_name")


def test_one_id_on_two_hosts_is_two_threads(tmp_path):
    for host, samples in (("a", 10), ("b", 90)):
        write(tmp_path / host, ({10: {"solve": samples}, 11: {"solve": 20}}, {}), host=host)
    profile = opctl.load(tmp_path / "*")

    (row,) = profile.imbalance("thread")["rows"]

    assert profile.imbalance()["across"] == "host"
    assert (row["mean"], row["outlier"], row["outlier_host"]) == (35 * MILLISECOND, 10, "b")


def test_refusals_name_the_cure(tmp_path):
    nodes = Opctl(write_cluster(tmp_path / "nodes"))
    single = write(tmp_path / "single", ({10: {"solve": 1}}, {}))

    assert_refused(nodes.attempt("report", "--imbalance", "thread"), 1, "--separate thread")
    assert_refused(nodes.attempt("report", "--imbalance", "--inclusive"), 1, "--callgraph")
    assert_refused(single.attempt("report", "--imbalance"), 1, "several threads")


@pytest.mark.parametrize("across", ["rank", "thread"])
def test_inclusive_cost_counts_callees_and_a_recursion_once(tmp_path, across):
    first = {"main solve": 10, "main solve solve exp": 70}
    second = {"main solve": 10, "main solve exp": 10}
    with writing(tmp_path) as store:
        at = places(store, FUNCTIONS)
        store.begin()
        store.flush(
            named_stacks(at, first, **{across: 1}) | named_stacks(at, second, **{across: 2})
        )
    profile = opctl.load(tmp_path)

    report = Opctl(tmp_path).json("report", "--imbalance", "--inclusive")

    assert spreads(profile.imbalance())["solve"] == (10, 10, 10)
    assert spreads(report) == {"main": (20, 50, 80), "solve": (20, 50, 80), "exp": (10, 40, 70)}
    assert report["rows"] == profile.imbalance(across, inclusive=True)["rows"]
