"""An unchanged program is rebuilt in place and recorded again, and one side has less debug data."""

import pytest

from tests.support.command import Opctl
from tests.support.programs import run

pytestmark = pytest.mark.needs_perf

SOURCE = """
volatile double sum = 1;
static inline __attribute__((always_inline)) double step(double x) {
    for (int i = 0; i < 1000; i++) x = x * .999 + 1;
    return x;
}
__attribute__((noinline)) void solve(void) { for (int i = 0; i < 50000; i++) sum = step(sum); }
int main(void) { solve(); return EXIT; }
"""


@pytest.mark.parametrize(
    ("old_flag", "keep", "hottest"),
    [
        ("-g", "debug", "step"),
        ("-g", "symbols", "solve"),
        ("-g0", "debug", "solve"),
        ("-s", "debug", "app+[unnamed]"),
    ],
)
def test_nothing_is_new_or_gone(tmp_path, old_flag, keep, hottest):
    command, app, source = Opctl(tmp_path / "store"), tmp_path / "app", tmp_path / "app.c"
    source.write_text(SOURCE)
    for flags in ([old_flag, "-DEXIT=0"], ["-g", "-DEXIT=sum<0"]):
        run("cc", "-O2", *flags, source, "-o", app)
        command("record", "--event", "cpu-clock", "--keep", keep, "--callgraph", "dwarf", "--", app)

    for options in (["inlined"], ["line"], ["inlined", "--inclusive"], ["line", "--inclusive"]):
        rows = command.json("diff", "--threshold", 20, "--by", *options)["rows"]
        assert rows
        assert all(row["old_samples"] and row["new_samples"] for row in rows), options
    rows = command.json("diff", "--by", "inlined")["rows"]
    assert max(rows, key=lambda row: row["new_samples"])["inlined"] == hottest
    lines = command("export", "--format", "folded", "-o", "-", "--baseline", "previous")
    stack, old, new = max(map(str.split, lines.splitlines()), key=lambda words: int(words[-1]))
    assert stack.endswith(hottest)
    assert int(old) > 0 < int(new)


def test_function_that_an_edit_has_moved_is_compared_whole(tmp_path):
    command, app, source = Opctl(tmp_path / "store"), tmp_path / "app", tmp_path / "app.c"
    for text in (SOURCE, "\n" * 10 + SOURCE):
        source.write_text(text)
        run("cc", "-O2", "-g", "-DEXIT=0", source, "-o", app)
        command("record", "--event", "cpu-clock", "--", app)

    comparison = command.json("diff", "--threshold", 20, "--by", "line")

    assert [row["line"] for row in comparison["rows"]] == ["solve:0"]
    assert "an edit has moved" in " ".join(comparison["warnings"])
