"""The page's first panel, and the evidence to which its findings lead."""

import pytest

from tests.page.stores import write_ranks
from tests.support.clusters import write_cluster
from tests.support.command import Opctl
from tests.support.verdicts import Job, write_jobs

LAPTOP = {"width": 1366, "height": 768}


def test_first_screen_has_the_verdict_and_the_slow_rank(open_page, tmp_path):
    store = write_ranks(tmp_path / "job")
    page = open_page(store, **LAPTOP)

    (finding,) = Opctl(store).json("summary")["findings"]
    assert finding["text"].startswith("The other ranks wait for rank 2")
    assert finding["text"] in page.text(".findings")
    assert page.text(".usage") == "4 CPUs for 0:10:00 = 0.67 core-hours: 100% used, 70% useful"
    assert page.text("#summary .legend") == (
        "application 70.0% 0.47 core-hours mpi 30.0% 0.20 core-hours"
    )
    assert page.is_in_view(".findings")
    assert page.is_in_view(".heat")


def test_finding_leads_to_its_rank_and_function(open_page, tmp_path):
    page = open_page(write_ranks(tmp_path / "job"))

    page.click("Show evidence")

    assert page.text("#selection .name") == "solve"
    assert page.text("#selection .chip") == "rank 2"
    assert page.text(".usage") == "10 min of cpu-clock in the selection"
    assert page.text("#summary .legend") == "application 100.0% 10 min"


def test_finding_leads_to_its_phase(open_page, tmp_path):
    job = Job().run("main;setup", 1, range(3, 8))
    job.run("main;GOMP_parallel;step._omp_fn.0;solve", 4, [0, 1, 2, 8, 9]).threads(4)
    page = open_page(write_jobs(tmp_path / "job", job))
    assert page.text(".findings b").startswith("serial-phase: could save")
    assert "idle 37.5%" in page.text("#summary .legend")

    page.click("Show evidence")

    assert page.text("#selection .chip") == "2026-01-01 12:03:00 to 12:08:00"
    assert page.table("Self")["setup"] == ("100.00%",)


def test_openmp_without_threads_says_how_to_get_their_heat_map(open_page, tmp_path):
    job = Job().run("main;GOMP_parallel;step._omp_fn.0;solve", 4).threads(4)

    assert "--separate thread" in open_page(write_jobs(tmp_path / "job", job)).text("#summary")


def test_finding_without_source_leads_to_the_graph(open_page, tmp_path):
    job = Job(cpus=1).run("main;slow", 0.9).run("main;solve", 0.1).threads(1)
    page = open_page(write_jobs(tmp_path / "job", job), **LAPTOP)

    page.click("Show evidence")

    assert page.text("#flame .chip") == "Callees of slow"
    assert page.is_in_view(".flames")


def test_outlier_is_named_where_no_finding_is_about_it(open_page, tmp_path):
    page = open_page(write_cluster(tmp_path / "nodes"), **LAPTOP)

    assert page.text("#summary ul.findings p") == (
        "Rank 2 on node03 stands out. It has 4 s in solve, where the mean is 1.75 s."
    )
    page.click("Show evidence")
    assert page.is_in_view(".unit[aria-current]")


def test_samples_of_no_job_have_the_bar_alone(known):
    assert known.text("#summary .legend") == (
        "application 43.0% 43 ms math 54.0% 54 ms memory 3.0% 3 ms"
    )
    assert "no job or recording" in known.text("#summary")


def test_several_jobs_get_the_way_to_choose_one(open_page, tmp_path):
    jobs = (Job(name).run("solve", 1) for name in "78")

    assert "--job 8" in open_page(write_jobs(tmp_path / "jobs", *jobs)).text("#summary")


@pytest.mark.parametrize("name", ["application", "mpi"])
def test_sampled_categories_are_those_of_the_report(open_page, tmp_path, name):
    store = write_ranks(tmp_path / "job")
    page = open_page(store)
    rows = Opctl(store).json("report", "--rank", 1, "--by", "category")["rows"]

    page.tab.get_by_label("Rank, thread or host").select_option("rank 1")

    (percent,) = (row["percent"] for row in rows if row["category"] == name)
    assert f"{name} {percent:.1f}%" in page.text("#summary .legend")
