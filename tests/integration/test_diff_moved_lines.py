"""An edit that only moves lines inside a function is no change of their cost."""

import pytest

from tests.support.binaries import functions_of, store_samples
from tests.support.command import Opctl
from tests.support.programs import compile_c

PROGRAM = """\
volatile int sum;
int solve(int n)
{
    sum += n * 1234567;
    sum ^= n;
    return sum;
}
int main(int count, char **words) { return solve(count); }
"""


@pytest.mark.parametrize(
    ("old", "new", "is_whole"),
    [("    sum ^=", "    /* Mix. */\n    sum ^=", True), ("1234567", "7654321", False)],
    ids=["comment", "constant"],
)
def test_edit_inside_a_function(tmp_path, old, new, is_whole):
    for name, text in (("old", PROGRAM), ("new", PROGRAM.replace(old, new))):
        (folder := tmp_path / name).mkdir()
        (folder / "app.c").write_text(text)
        path = compile_c(folder / "app", folder / "app.c", "-O0")
        start, size = functions_of(path)["solve"]
        store_samples(folder / "store", path, dict.fromkeys(range(start, start + size), 100))

    sides = (tmp_path / name / "store" for name in ("old", "new"))
    comparison = Opctl(tmp_path).json("diff", *sides, "--by", "line")

    rows = comparison["rows"]
    assert all(row["old_samples"] == row["new_samples"] for row in rows)
    lines = {"solve:0"} if is_whole else {f"app.c:{number}" for number in range(3, 8)}
    assert {row["line"] for row in rows} == lines
    assert ("an edit has moved" in " ".join(comparison["warnings"])) == is_whole
