"""The page of a real recording, against the report of the same samples."""

import re

import pytest

from tests.support.programs import compile_c
from tests.support.pythons import SYSTEM_PYTHON

pytestmark = pytest.mark.needs_perf

PROGRAM = """
static volatile unsigned long sink;
static inline __attribute__((always_inline)) void churn(long rounds) { while (rounds--) sink++; }
__attribute__((noinline)) void descend(int depth)
{
    churn(30000000);
    if (depth)
        descend(depth - 1);
    sink++;
}
int main(void) { descend(9); return sink == 0; }
"""
SCRIPT = """\
def integrate():
    for number in range(10_000_000): number *= number  # <b>squares</b>
integrate()
"""


def test_table_agrees_with_the_report_and_inlined_code_leads_to_its_source(cli, scratch, open_page):
    (scratch / "nested.c").write_text(PROGRAM)
    program = compile_c(scratch / "nested", scratch / "nested.c")
    cli("record", "--event", "cpu-clock", "--callgraph", "dwarf", "--", program)
    rows = cli.json("report", "--by", "image,inlined")["rows"]
    page = open_page(cli.session_dir)

    page.tab.get_by_label("Search").fill("image:nested")
    shown = page.table("Samples", "Total")
    own = {row["inlined"]: row for row in rows if row["image"] == str(program)}
    assert shown.keys() == own.keys() >= {"main", "descend", "churn"}
    for name, (samples, total) in shown.items():
        assert samples == f"{own[name]['samples']:,}"
        assert float(total.strip("<%")) == pytest.approx(own[name]["inclusive_percent"], abs=0.01)
    assert "Inlined frames" in page.text("#flame .legend")
    page.tab.locator("#symbols tr", has_text="churn").click()
    assert page.text("#source h3:has(.name)").startswith("inlined churn")
    self, whole = (page.table(title)["descend"][0] for title in ("Self", "Total"))
    in_menu = re.search(r"(\S+) \((\S+)% with inlined code\) descend", page.text("#source select"))
    assert in_menu[1] == self
    assert 50 < float(in_menu[2]) <= float(whole.strip("%"))


def test_comparison_warns_only_of_the_side_that_lacks_lines(cli, scratch, open_page):
    (scratch / "nested.c").write_text(PROGRAM)
    for flag in ("-g0", "-g"):
        program = compile_c(scratch / "nested", scratch / "nested.c", flag)
        cli("record", "--event", "cpu-clock", "--callgraph", "dwarf", "--", program)

    page = open_page(cli.session_dir, "--baseline", "previous")

    warnings = page.tab.locator(".warnings li").all_inner_texts()
    assert sorted(one.partition(" lines")[0] for one in warnings if " lines" in one) == [
        f"{program} on the old side has no",
        "The old side lacks",
    ]
    assert "while (rounds--)" in page.text("#source")


def test_python_function_has_its_samples_and_leads_to_its_script(cli, scratch, open_page):
    (scratch / "job.py").write_text(SCRIPT)
    cli("record", "--event", "cpu-clock", "--", SYSTEM_PYTHON, scratch / "job.py")
    page = open_page(cli.session_dir)

    page.tab.get_by_label("Search").fill("image:job.py")
    shown = page.table("Samples")
    page.tab.locator("#symbols tr", has_text="integrate").click()

    assert shown.keys() == {"<module>", "integrate"}
    assert shown["integrate"] == (f"{cli.stored('symbol')['integrate']:,}",)
    assert "number *= number # <b>squares</b>" in page.text("#source")
    assert "Python's frames are underlined" in page.text("#flame .legend")
    assert page.tab.locator("#symbols .python").count() == len(shown)
    assert "Python, in " in page.text("#selection")


def test_finding_about_python_leads_to_its_line(cli, scratch, open_page):
    (scratch / "job.py").write_text(SCRIPT.replace("10_000_000", "30_000_000"))
    cli("record", "--event", "cpu-clock", "--", SYSTEM_PYTHON, scratch / "job.py")
    page = open_page(cli.session_dir)

    page.tab.locator("li", has_text="interpreted-loop").get_by_role("button").click()

    assert "2 for number in range" in page.text("#source tr[aria-current]")
    assert page.is_in_view("#source tr[aria-current]")
    assert page.text("#source tr[aria-current] td") == page.table("Self")["integrate"][0]
