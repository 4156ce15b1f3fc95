"""The panel that compares ranks and hosts."""

from tests.support.clusters import write_cluster


def rows_of(page):
    rows = page.tab.locator("#imbalance tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    return [[cell for cell in row if cell] for row in rows]


def test_the_slow_rank_leads_and_each_symbol_has_a_bar_for_each_rank(open_page, tmp_path):
    page = open_page(write_cluster(tmp_path / "nodes"))
    assert rows_of(page)[:2] == [
        ["2.25 s", "1 s", "1.75 s", "4 s", "rank 2 on node03 high *", "solve", "app"],
        ["750 ms", "0 ms", "2.25 s", "3 s", "rank 2 on node03 low *", "wait", "app"],
    ]
    assert page.tab.locator(".unit").count() == 4
    assert page.tab.locator(".unit.apart").get_attribute("title") == "rank 2 on node03: 4 s"

    page.tab.locator("#imbalance tbody tr", has_text="wait").click()
    page.click("Hosts")
    assert page.tab.locator(".unit.apart").get_attribute("title") == "node03: 0 ms"
    assert "wait" in page.text("#symbols tr.picked")


def test_one_node_without_ranks_has_no_such_panel(known):
    assert known.tab.locator("#imbalance").count() == 0
