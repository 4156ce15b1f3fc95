"""A row of the table of dimensions is all that a new dimension needs, whatever its scope."""

import gzip
import io

import pytest

import opctl
from opanalysis.dimensions import DIMENSIONS, FrameDimension, SeriesDimension, StackDimension
from opanalysis.exports.formats import FORMATS
from opanalysis.exports.options import Options
from opanalysis.frames import Detail
from opanalysis.render import stacks as stack_text
from opanalysis.render import table
from opanalysis.reports.diff.comparison import compare
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import Stacks
from tests.support.graphs import joined, named_stacks, places, write_known
from tests.support.stores import counts, writing

ADDED = {
    "program": SeriesDimension(lambda series: series.key.app.rpartition("/")[2]),
    "mode": FrameDimension(lambda f: "kernel" if f.kind.is_privileged else "user", Detail.IMAGE),
    "walks": StackDimension(lambda stack: sum(f.function == "walk" for f in stack), value_type=int),
}
SAMPLES = {
    "program": {"app": 100},
    "mode": {"user": 97, "kernel": 3},
    "walks": {0: 60, 2: 25, 3: 15},
}


@pytest.fixture
def known(tmp_path, monkeypatch):
    for name, dimension in ADDED.items():
        monkeypatch.setitem(DIMENSIONS, name, dimension)
    write_known(tmp_path)
    return tmp_path


def exported(profile, name):
    file = io.BytesIO()
    FORMATS[name].write(profile, file, Options())
    return file.getvalue()


@pytest.mark.parametrize("name", ADDED)
def test_reports_and_diff_group_by_it(known, name):
    profile = opctl.load(known, by=name)
    rows = compare(("a", profile), ("b", opctl.load(known)), name)["rows"]

    assert {row[name]: row["samples"] for row in profile.rows(name)} == SAMPLES[name]
    assert {row[name]: row["new_samples"] for row in rows} == SAMPLES[name]


@pytest.mark.parametrize("name", ADDED)
def test_parquet_has_a_column_for_it(known, name):
    from pyarrow import parquet

    rows = parquet.read_table(io.BytesIO(exported(opctl.load(known), "parquet")))
    sums = rows.group_by(name).aggregate([("samples", "sum")]).to_pylist()

    assert {row[name]: row["samples_sum"] for row in sums} == SAMPLES[name]


def test_pprof_labels_samples_with_what_a_whole_stack_shares(known):
    message = gzip.decompress(exported(opctl.load(known), "pprof"))

    assert b"program" in message
    assert b"walks" in message


def test_inclusive_cost_and_trees_are_split_by_a_dimension_of_stacks(known):
    profile = opctl.load(known)
    rows = [row for row in profile.rows("walks,symbol") if row["symbol"] == "main"]
    text = stack_text.render_tree(profile.tree("walks,mode"))

    assert {row["walks"]: row["inclusive_samples"] for row in rows} == {0: 54, 2: 25, 3: 15}
    assert "walks 3:" in text
    assert any(line.endswith("page_fault kernel") for line in text)


def test_thread_has_one_row_with_the_name_under_which_it_mostly_ran(tmp_path):
    with writing(tmp_path) as store:
        image, offset = places(store)["main"]
        named = [(7, "app", 1), (7, "net-io", 5), (8, "compactor", 3), (9, None, 2)]
        store.begin()
        store.flush(
            joined(*(counts(image, {offset: n}, thread=t, thread_name=s) for t, s, n in named))
        )
    report = opctl.load(tmp_path, by="thread").report("thread")

    rows = [(row["thread"], row["thread_name"], row["samples"]) for row in report["rows"]]
    assert rows == [(7, "net-io", 6), (8, "compactor", 3), (9, None, 2)]
    assert [line.split()[2:] for line in table.render(report)[-4:]] == [
        ["thread", "thread_name"],
        ["7", "net-io"],
        ["8", "compactor"],
        ["9", "-"],
    ]


def test_symbolic_frames_replace_the_native_frame_that_runs_them(tmp_path):
    script = Image("/home/ann/run.py", "source:")
    main, first, second = (
        SymbolicFunction(script, *one) for one in (("main", 1), ("<lambda>", 5), ("<lambda>", 9))
    )
    with writing(tmp_path) as store:
        at = places(store)
        series = named_stacks(at, {"start solve": 7, "start solve exp": 3})
        for key, histogram in series.items():
            made = series[key] = Histogram(histogram.items())
            made.stacks = Stacks()
            if key.image == at["exp"][0]:
                made.stacks.add_stack(
                    [at["start"], (main, 2), at["solve"], at["exp"]], 3, 3_000_000
                )
            else:
                for function, samples in ((first, 5), (second, 2)):
                    frames = [at["start"], (main, 3), (function, function.first_line), at["solve"]]
                    made.stacks.add_stack(frames, samples, samples * 10**6)
        store.begin()
        store.flush(series)
    profile = opctl.load(tmp_path)

    def costs(by):
        return {row[by]: (row["samples"], row["inclusive_samples"]) for row in profile.rows(by)}

    assert costs("symbol") == {
        "start": (0, 10),
        "main": (0, 10),
        "<lambda> [line 5]": (5, 5),
        "<lambda> [line 9]": (2, 2),
        "exp": (3, 3),
    }
    assert costs("image")[script.path] == (7, 10)
    assert costs("line")[f"{script.path}:2"] == (0, 3)
    assert exported(profile, "folded").splitlines()[-1] == b"start;main;exp 3"
    assert exported(profile, "pprof")


def test_parquet_has_the_category(known):
    from pyarrow import parquet

    rows = parquet.read_table(io.BytesIO(exported(opctl.load(known), "parquet")))
    sums = rows.group_by("category").aggregate([("samples", "sum")]).to_pylist()

    expected = {row["category"]: row["samples"] for row in opctl.load(known).rows("category")}
    assert {row["category"]: row["samples_sum"] for row in sums} == expected
