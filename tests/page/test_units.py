"""The heat map and the imbalance, and what follows a selected rank, thread or host."""

import pytest

from tests.page.stores import write_ranks
from tests.support.clusters import SOLVE, write_cluster, write_node
from tests.support.command import Opctl
from tests.support.verdicts import Job, write_jobs


@pytest.fixture
def ranks(open_page, tmp_path):
    return open_page(write_ranks(tmp_path / "job"))


def rows_of(page):
    rows = page.tab.locator("#imbalance tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    return [[cell for cell in row if cell] for row in rows]


def gutters(page):
    return [
        " ".join(text.split()) for text in page.tab.locator("#heat-map .gutter").all_inner_texts()
    ]


def test_the_slow_rank_leads_and_each_symbol_has_a_bar_for_each_rank(open_page, tmp_path):
    nodes = write_cluster(tmp_path / "nodes")
    page = open_page(nodes)
    assert rows_of(page)[:2] == [
        ["2.25 s", "1 s", "1.75 s", "4 s", "rank 2 on node03 high *", "solve", "app"],
        ["750 ms", "0 ms", "2.25 s", "3 s", "rank 2 on node03 low *", "wait", "app"],
    ]
    reported = Opctl(nodes).json("report", "--imbalance", "rank", "--by", "symbol")["rows"]
    assert [(row[-2], row[-3].endswith("*")) for row in rows_of(page)] == [
        (row["symbol"], row["is_significant"]) for row in reported
    ]
    assert page.text(".bars") == "rank 0 1 s rank 1 1 s rank 2 4 s rank 3 1 s"

    page.tab.locator("#imbalance tbody tr", has_text="wait").click()
    page.click("Hosts")
    assert page.tab.locator(".unit.apart").get_attribute("title") == "node03: 0 ms"
    assert "wait" in page.text("#symbols [aria-current]")


def test_wait_in_mpi_is_shown_by_rank_under_the_name_of_the_call(ranks):
    assert gutters(ranks) == [
        "rank 0 rank 1 rank 2 rank 3",
        "40% mpi 40% mpi 100% application 40% mpi",
    ]
    ranks.tab.locator("#imbalance tbody tr", has_text="MPI_Allreduce").click()
    assert ranks.text(".bars") == "rank 0 4 min rank 1 4 min rank 2 0 ms rank 3 4 min"
    ranks.point(".heat", 0.55, 30)
    assert ranks.text(".tooltip") == (
        "rank 1 2026-01-01 12:05:00 to 12:06:00 · 1 CPU application 50.00% mpi 50.00%"
    )


def test_click_on_the_heat_map_selects_that_rank_for_all_panels(ranks):
    assert ranks.table("Total")["solve"] == ("50.00%",)

    ranks.tab.locator(".heat").click(position={"x": 100, "y": 55})

    assert ranks.figures()["samples"] == "60,000"
    assert ranks.table("Total") == {
        "solve": ("80.00%",),
        "setup": ("20.00%",),
        "main": ("100.00%",),
    }
    assert (ranks.box(0.75, 2), ranks.box(0.85, 2)) == ("solve", "setup")
    assert ranks.text(".unit[aria-current]") == "rank 2 8 min"
    ranks.point(".strip", 0.55, 40)
    assert ranks.text(".tooltip").endswith("6,000 samples · 1 CPU 100.00% solve")
    ranks.press("ArrowDown", on=".heat")
    assert ranks.table("Total")["MPI_Allreduce"] == ("40.00%",)
    ranks.press("Escape", on=".heat")
    assert ranks.figures()["samples"] == "240,000"


def test_imbalance_follows_the_range(ranks):
    assert rows_of(ranks)[0][0] == "3 min"

    ranks.drag(0.01, 0.35)
    assert rows_of(ranks)[0] == ["45 s", "60 s", "75 s", "2 min", "rank 2 high *", "solve", "app"]
    ranks.drag(0.01, 0.15)
    assert rows_of(ranks) == [["0 ms", "2 min", "2 min", "2 min", "setup", "app"]]


def test_one_slow_rank_of_thousands_is_seen_and_can_be_picked(open_page, tmp_path):
    page = open_page(write_ranks(tmp_path / "job", ranks=4096, slow=3001, minutes=5))

    assert page.tab.locator(".heat").bounding_box()["height"] == 64 * 8
    names, shares = (gutter.split(" rank") for gutter in gutters(page))
    assert " 3001" in names
    assert len(names) <= 64 * 8 / 15
    assert shares[0].count("100% application") == 1
    page.tab.locator(".heat").click(position={"x": 100, "y": 3001 // 64 * 8 + 4})
    assert page.text("#selection") == "rank 3001"
    page.press("ArrowDown", on=".heat")
    assert (page.text("#selection"), page.figures()["samples"]) == ("rank 3002", "30,000")


def test_threads_that_share_the_work_are_rows(open_page, tmp_path):
    job = Job()
    for thread, share in enumerate([1, 0.2, 0.2, 0.2], 100):
        job.run("solve", share, thread=thread, pid=100).run(
            "spin", 1 - share, thread=thread, pid=100
        )
    page = open_page(write_jobs(tmp_path / "job", job.threads(4)))

    assert gutters(page)[1] == "100% application" + 3 * " 80% threading"
    page.click("Show evidence")
    assert page.text("#selection .chip") == "thread 100"


def test_one_node_without_ranks_has_no_such_panels(known):
    assert known.tab.locator("#imbalance, #heat-map").count() == 0


@pytest.mark.parametrize("across", ["Ranks", "Hosts"])
def test_unit_on_which_the_event_was_not_sampled_is_not_compared(open_page, tmp_path, across):
    write_node(tmp_path / "nodes", "node0", {SOLVE: 1000}, rank=0, job="7", event="cycles")
    for rank, samples in ((1, 1000), (2, 1000), (3, 1030)):
        write_node(tmp_path / "nodes", f"node{rank}", {SOLVE: samples}, rank=rank, job="7")
    page = open_page(tmp_path / "nodes" / "*")

    page.click("cpu-clock")
    page.click(across)

    outlier = "rank 3 on node3 high" if across == "Ranks" else "node3 high"
    assert rows_of(page) == [["40 ms", "2 s", "2.02 s", "2.06 s", outlier, "solve", "app"]]
    assert "The line is the mean, 2.02 s" in page.text("#imbalance .caption")
    assert page.tab.locator(".unit").count() == 3
    assert "stands out" not in page.text("#summary")
    assert f"Left out: 1 {across[:-1].lower()} without cpu-clock" in page.text("#heat-map")


def test_event_that_no_rank_has_leaves_nothing_to_compare(open_page, tmp_path):
    nodes = write_cluster(tmp_path / "nodes")
    write_node(tmp_path / "nodes", "login", {SOLVE: 1000}, event="cycles")
    page = open_page(nodes)

    page.click("cycles")
    page.tab.locator("#symbols tr", has_text="solve").click()

    assert page.text("#imbalance header") == "Imbalance 0 symbols, 0 ranks"
    assert "Left out: 4 ranks without cycles" in page.text("#heat-map")
