"""By line, code without debug data has a row for each function."""

import opctl
from opanalysis.render import stacks, table
from opanalysis.reports.diff.comparison import compare
from tests.support.graphs import write_known
from tests.support.stores import counts, writing

DIVIDE = "operator/(Vector const&, double)"


def test_each_function_has_its_own_and_its_inclusive_cost(tmp_path):
    write_known(tmp_path)
    rows = opctl.load(tmp_path).rows("line")

    costs = {row["line"]: (row["samples"], row["inclusive_samples"]) for row in rows}
    assert costs["??:0 (exp)"] == (54, 54)
    assert costs["??:0 (solve)"] == (10, 47)
    assert "??:0" not in costs


def test_a_tree_does_not_name_the_function_twice(tmp_path):
    write_known(tmp_path)
    tree = opctl.load(tmp_path).tree("line")

    assert tree["rows"][0]["line"] == "??:0 (start)"
    assert "??" not in "\n".join(stacks.render_tree(tree))


def written(folder, build, samples):
    with writing(folder) as store:
        functions = [(0x100, 16, "pow"), (0x200, 16, "_ZdvRK6Vectord")]
        image = store.image("/opt/app", functions, build * 20)
        store.begin()
        store.flush(counts(image, samples))
    return opctl.load(folder)


def test_text_shortens_the_name_as_it_does_a_symbol(tmp_path):
    profile = written(tmp_path, "01", {0x200: 1})
    (row,) = profile.rows("symbol,line")

    assert row["line"] == f"??:0 ({DIVIDE})"
    assert table.cell(row, "line", False) == f"??:0 ({table.cell(row, 'symbol', False)})"


def test_diff_pairs_functions_but_not_the_addresses_of_two_builds(tmp_path):
    old = written(tmp_path / "old", "01", {0x100: 10, 0x200: 20, 0x900: 1})
    new = written(tmp_path / "new", "02", {0x100: 30, 0x200: 40, 0x900: 2})

    rows = compare(("old", old), ("new", new), "line")["rows"]

    assert {(row["line"], row["old_samples"], row["new_samples"]) for row in rows} == {
        ("??:0 (pow)", 10, 30),
        (f"??:0 ({DIVIDE})", 20, 40),
        ("??:0 (app+0x900)", 1, 0),
        ("??:0 (app+0x900)", 0, 2),
    }
