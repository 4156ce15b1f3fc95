"""The callers that the stacks of OpenMP's workers get, in stores with known stacks."""

from collections import Counter

import pytest

import opctl
from opanalysis.aggregate.openmp.regions import MIN_SAMPLES
from opanalysis.aggregate.openmp.runtime import holder_name, is_outlined
from opanalysis.symbols.demangle import demangle
from opcore.model.stacks import TRUNCATED
from tests.support.graphs import joined, named_stacks, places
from tests.support.stores import writing

TASK = "f._omp_fn.2"
FUNCTIONS = {
    "/opt/app": ["main", "a", "b", "step", "f", "f._omp_fn.0", "f._omp_fn.1", "work", TASK],
    "/opt/libsolver.so": ["g", "g._omp_fn.0", ".omp_outlined."],
    "/lib/libc.so.6": ["start", "clone", "sched_yield"],
    "/lib/libgomp.so.1": ["GOMP_parallel", "GOMP_taskwait", "thread_start", "wait"],
    "/lib/libhdf5.so": ["H5Dwrite"],
}
SHORT = {"region": "f._omp_fn.0", "inner": "f._omp_fn.1", "fork": "GOMP_parallel", "task": TASK}
LABELS = {"f [OpenMP region 0]": "region", "f [OpenMP region 1]": "inner", "GOMP_parallel": "fork"}
LABELS |= {"[unknown callers]": "?", "g [OpenMP region 0]": "g._omp_fn.0"}
LABELS |= {"f [OpenMP region 2]": "task"}
WORKER = "clone thread_start"


@pytest.fixture
def store(tmp_path):
    """Return a function that stores parts, each of stacks and their key, and gives the folder."""

    def write(*parts):
        with writing(tmp_path) as opened:
            at = places(opened, FUNCTIONS)
            at |= {short: at[name] for short, name in SHORT.items()}
            at["main2"] = at["main"][0], at["main"][1] + 5
            opened.begin()
            keyed = (part if isinstance(part, tuple) else (part, {}) for part in parts)
            opened.flush(joined(*(named_stacks(at, stacks, **key) for stacks, key in keyed)))
        return tmp_path

    return write


def shown(folder, by="symbol", **selection):
    """Return the samples of each stack of the tree, in the words of the tests."""
    found, path = Counter(), []
    for row in opctl.load(folder, **selection).tree(by, keep_recursion=True)["rows"]:
        path[row["depth"] :] = [LABELS.get(row["symbol"], row["symbol"])]
        found[" ".join(path)] += row["samples"]
    return +found


def test_workers_join_the_one_chain_that_entered_their_region(store):
    folder = store({"start main f fork region work": 20, f"{WORKER} region work": 60})

    assert shown(folder) == {"start main f fork region work": 80}
    rows = {
        r["symbol"]: (r["samples"], r["inclusive_samples"])
        for r in opctl.load(folder).rows("symbol")
    }
    assert (rows["f"], rows["main"], rows["work"]) == ((0, 80), (0, 80), (80, 80))
    assert "clone" not in rows


def test_several_chains_give_only_what_they_share_and_no_truncation(store):
    primary = {"start main a step f fork region": 90, "start main b step f fork region": 1}
    folder = store(primary, {f"{WORKER} region": 200})

    assert shown(folder) == primary | {"? step f fork region": 200}
    assert opctl.load(folder).report()["stacks"][0]["truncated"] == 0


def test_chain_that_only_waited_for_its_team_counts_too(store):
    primary = {"start main a f fork region": 90, "start main b f fork wait": 1}

    assert shown(store(primary, {f"{WORKER} region": 9})) == primary | {"? f fork region": 9}


def test_two_calls_in_one_function_keep_the_function_and_lose_the_place(store):
    primary = {"start main f fork region": 10, "start main2 f fork region": 20}
    folder = store(primary, {f"{WORKER} region": 60})

    assert shown(folder) == {"start main f fork region": 90}
    rows = opctl.load(folder).rows("symbol,address")
    of_main = {r["address"]: r["inclusive_samples"] for r in rows if r["symbol"] == "main"}
    assert of_main == {"0x104": 10, "0x109": 20, "0x100": 60}


@pytest.mark.parametrize(
    ("samples", "chain"), [(MIN_SAMPLES - 1, "? f fork"), (MIN_SAMPLES, "start main f fork")]
)
def test_few_samples_of_the_primary_thread_prove_the_holder_alone(store, samples, chain):
    folder = store({"start main f fork region": samples, f"{WORKER} region work": 500})

    assert shown(folder)[f"{chain} region work"] == 500


def test_region_that_the_primary_thread_never_showed_goes_by_its_name(store):
    folder = store({f"{WORKER} region": 5, f"{WORKER} .omp_outlined.": 7})

    assert shown(folder) == {"? f thread_start region": 5, "? thread_start [OpenMP region]": 7}


def test_function_that_two_regions_jump_to_gets_neither_holder(store):
    primary = {"start main a fork work": 50, "start main b fork work": 50}

    assert shown(store(primary, {f"{WORKER} work": 7})) == primary | {"? thread_start work": 7}


def test_holder_that_jumped_to_the_runtime_is_put_back_on_every_thread(store):
    folder = store(
        {"start main fork g._omp_fn.0": 20, "start main fork wait": 3, f"{WORKER} g._omp_fn.0": 40}
    )

    assert shown(folder) == {"start main g fork g._omp_fn.0": 60, "start main g fork wait": 3}


def test_workers_between_regions_belong_to_no_routine(store):
    stacks = {
        "start main f fork region": 20,
        "start main f fork wait sched_yield": 20,
        f"{WORKER} wait": 30,
        f"{WORKER} wait sched_yield": 30,
    }
    folder = store(stacks)

    assert shown(folder) == stacks
    categories = {row["category"]: row["samples"] for row in opctl.load(folder).rows("category")}
    assert categories == {"application": 20, "threading": 80}


def test_nested_region_is_followed_through_a_worker(store):
    folder = store(
        {"start main f fork region": 20, f"{WORKER} region fork inner": 20, f"{WORKER} inner": 40}
    )

    assert shown(folder)["start main f fork region fork inner"] == 60


def test_region_that_enters_itself_has_only_its_holder(store):
    stacks = {"start main f fork region": 20, f"{WORKER} region f fork region work": 20}

    assert shown(store(stacks))["? f fork region f fork region work"] == 20


def test_task_belongs_to_its_region_and_not_to_the_function_that_waited(store):
    primary = {"start main f fork region a GOMP_taskwait task": 20}
    folder = store(primary, {f"{WORKER} wait task": 40})

    assert shown(folder) == primary | {"start main f fork task": 40}


@pytest.mark.parametrize(
    ("cut", "samples", "chain"),
    [("a f", 1, "start main a f"), ("a f", 5, "? a f"), ("b f", 1, "? f")],
)
def test_truncated_entries_count_unless_they_are_few_and_agree(store, cut, samples, chain):
    folder = store(
        {"start main a f fork region": 200, f"{WORKER} region work": 9},
        ({f"{cut} fork region": samples}, {"root": TRUNCATED}),
    )

    assert shown(folder)[f"{chain} fork region work"] == 9


def test_truncated_stack_of_a_worker_stays_truncated(store):
    folder = store(
        {"start main f fork region": 20}, ({"thread_start region": 9}, {"root": TRUNCATED})
    )

    assert shown(folder)["[truncated] thread_start region"] == 9


@pytest.mark.parametrize("field", ["rank", "pid"])
def test_each_process_has_its_own_callers(store, field):
    folder = store(
        ({"start main a f fork region": 10, f"{WORKER} region": 30}, {field: 1}),
        ({"start main b f fork region": 20, f"{WORKER} region": 60}, {field: 2}),
    )

    assert shown(folder) == {"start main a f fork region": 40, "start main b f fork region": 80}
    assert shown(folder, by="symbol", **{field: 2}) == {"start main b f fork region": 80}


@pytest.mark.parametrize("field", ["thread", "cpu"])
def test_selection_without_the_primary_thread_keeps_the_callers(store, field):
    folder = store(
        ({"start main g fork g._omp_fn.0": 10}, {field: 1}),
        ({f"{WORKER} g._omp_fn.0": 30}, {field: 2}),
    )

    assert shown(folder, **{field: 2}) == {"start main g fork g._omp_fn.0": 30}


def test_workers_have_the_category_of_the_thread_that_they_help(store):
    folder = store({"start main H5Dwrite g fork g._omp_fn.0": 10, f"{WORKER} g._omp_fn.0": 30})

    assert [(r["category"], r["samples"]) for r in opctl.load(folder).rows("category")] == [
        ("io", 40)
    ]


@pytest.mark.parametrize(
    ("raw", "holder"),
    [
        ("__m_MOD_wide._omp_fn.0", "__m_MOD_wide"),
        ("_Z5relaxi._omp_fn.12.cold", "_Z5relaxi"),
        ("main.omp_outlined.3", "main"),
        (".omp_outlined..2", ""),
        ("_QQmain..omp_par.1", "_QQmain"),
        ("rprj3_.DIR.OMP.PARALLEL.LOOP.2200.split205", "rprj3_"),
        ("L__Z6scalarPfll_26__par_loop0_2.2", "_Z6scalarPfll"),
        ("L_main_157__par_region1_2.12", "main"),
        ("relax.constprop.0", None),
    ],
)
def test_name_of_a_region_tells_its_holder(raw, holder):
    assert holder_name(raw) == holder
    assert is_outlined(demangle(raw)) == (holder is not None)
