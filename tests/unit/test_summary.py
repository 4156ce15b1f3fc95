"""Each finding, on jobs whose loss is known, and the jobs that must get none."""

import shlex
from pathlib import Path

import pytest

import opctl
from opanalysis.summary.findings import THRESHOLDS
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, writing
from tests.support.verdicts import Job, ranks, write_jobs

HALVES = range(5), range(5, 10)
IN_REGION = "main;GOMP_parallel;step._omp_fn.0;solve"


def team(*work, stack="solve"):
    job = Job()
    for thread, share in enumerate(work, 100):
        job.run(stack, share, thread=thread, pid=100)
    return job


def io(calls, size):
    return {"write_calls": calls, "write_bytes": calls * size}


# Each job has 4 CPUs for 600 s, unless it says otherwise.
AILMENTS = {
    "one thread": (Job().run("solve", 1).threads(1), {"idle-cores": 1800}),
    "too many threads": (
        Job().run("solve", 3).run("spin", 1).threads(16, waited=3),
        {"oversubscribed": 600},
    ),
    "threads bound to one CPU": (
        Job().run("solve", 1).threads(4, 1, waited=3),
        {"oversubscribed": 1800},
    ),
    "too many uneven ranks": (
        ranks(0.9, 0.2, 0.2, 0.2).threads(8, waited=1),
        {"oversubscribed": 1500},
    ),
    "serial start, and then too many threads, whose cure leaves the start as it is": (
        Job().run("setup", 1, HALVES[0]).run("solve", 4, HALVES[1]).threads(8, waited=0.8),
        {"oversubscribed": 0},
    ),
    "serial start": (
        Job().run("setup", 1, HALVES[0]).run("solve", 4, HALVES[1]).threads(4),
        {"serial-phase": 900},
    ),
    "serial start, beside a few strangers": (
        Job().run("setup", 1, HALVES[0]).run("solve", 4, HALVES[1]).threads(4, waited=0.02),
        {"serial-phase": 870},
    ),
    "serial start, with spinning": (
        Job()
        .run("setup", 1, HALVES[0])
        .run("spin", 3, HALVES[0])
        .run("solve", 4, HALVES[1])
        .threads(4),
        {"serial-phase": 900},
    ),
    "serial part of each step": (
        Job().run("setup", 0.5).run("step._omp_fn.0", 2).threads(4),
        {"serial-phase": 900},
    ),
    "serial part of each step, with stacks": (
        Job().run("main;setup", 0.5).run(IN_REGION, 2).threads(4),
        {"serial-phase": 900},
    ),
    "uneven loop": (Job().run("step._omp_fn.0", 2.5).threads(4), {"thread-imbalance": 900}),
    "uneven loop with a long tail": (
        Job().run("solve", 4, HALVES[0]).run("solve", 1, HALVES[1]).threads(4),
        {"thread-imbalance": 900},
    ),
    "uneven threads": (
        team(0.5, 1, 0.5, 0.5).run("spin", 1.5).threads(4),
        {"thread-imbalance": 900},
    ),
    "uneven ranks": (ranks(0.5, 0.5, 0.95, 0.5), {"rank-imbalance": 810}),
    "uneven ranks that sleep": (
        Job(cpus=2).run("solve", 1, rank=0).run("solve", 1, HALVES[0], rank=1).threads(2),
        {"rank-imbalance": 300},
    ),
    "a rank that sleeps": (
        Job(cpus=2)
        .run("solve", 0.2, rank=0)
        .run("solve", 0.2, rank=1)
        .run("poll_queue", 0.8, rank=1)
        .threads(2),
        {"waiting": 960},
    ),
    "one process, and then four": (
        Job()
        .run("solve", 1, HALVES[0])
        .run("solve", 4, HALVES[1])
        .threads(4)
        .having(multithreaded_ns=0),
        {"serial-phase": 900},
    ),
    "small reads beside large writes": (
        Job(cpus=1, read_calls=10**8, read_bytes=0, **io(10**8 + 1, 4096))
        .run("vfs_write", 1)
        .threads(1),
        {"small-io": 200},
    ),
    "many messages": (ranks(0.5, 0.5, 0.5, 0.5), {"communication": 1200}),
    "sleep": (Job().run("solve", 2).threads(4, asleep=0.5), {"waiting": 1200}),
    "nothing but sleep": (Job().threads(0, asleep=1), {"waiting": 2400}),
    "sleep on one of four CPUs": (
        Job().run("solve", 0.5).threads(1, asleep=0.5),
        {"idle-cores": 1800, "waiting": 300},
    ),
    "small writes": (
        Job(cpus=1, **io(10**8, 16))
        .run("solve", 0.5)
        .run("log_line;write;vfs_write", 0.5)
        .threads(1),
        {"small-io": 300},
    ),
    "malloc": (Job().run("solve", 2).run("malloc", 2).threads(4), {"memory-churn": 1200}),
    "faults": (
        Job(page_faults=10**9, memory_peak_bytes=10**8)
        .run("solve", 2)
        .run("handle_mm_fault", 2)
        .threads(4),
        {"memory-churn": 1200},
    ),
    "-O0": (Job().run("solve", 1).run("slow", 3).threads(4), {"unoptimised-build": 1200}),
    "Netlib": (Job().run("solve", 2).run("dgemm_", 2).threads(4), {"reference-blas": 1104}),
    "bytecode": (
        Job()
        .run("integrate;loop", 2)
        .run("integrate;loop;call;sort", 1)
        .run("solve", 1)
        .threads(4),
        {"interpreted-loop": 1620},
    ),
    "bytecode that makes objects": (
        Job().run("integrate;loop", 3.5).run("integrate;loop;call;handle_mm_fault", 0.5).threads(4),
        {"interpreted-loop": 2160},
    ),
    "bytecode beside large temporary arrays": (
        Job(page_faults=10**9, memory_peak_bytes=10**8)
        .run("integrate;loop", 2)
        .run("integrate;loop;call;handle_mm_fault", 2)
        .threads(4),
        {"memory-churn": 1200, "interpreted-loop": 1080},
    ),
}
HEALTHY = {
    "a built-in": Job().run("integrate;loop;call;sort;compare", 4).threads(4),
    "a native library": Job().run("integrate;loop;call;help", 4).threads(4),
    "threads": Job().run("step._omp_fn.0", 3.8).run("spin", 0.2).threads(4),
    "ranks": ranks(0.9, 0.92, 0.95, 0.9),
    "one thread on each core": Job(threads_a_core=2).run("solve", 2).threads(2),
    "large writes": Job(**io(10**4, 10**6)).run("solve", 2).run("vfs_write", 2).threads(4),
    "large reads and a log": Job(read_calls=10**5, read_bytes=10**12, **io(10**6, 6))
    .run("vfs_write", 4)
    .threads(4),
    "a slow first touch": Job(cpus=1, minutes=1, page_faults=2**20, memory_peak_bytes=2**32)
    .run("handle_mm_fault", 0.5)
    .run("solve", 0.5)
    .threads(1),
    "a helper thread": Job(cpus=2).run("solve", 1).run("log_line", 0.17).threads(2),
    "copying": Job().run("solve", 2).run("memcpy", 2).threads(4),
    "one first touch": Job(cpus=1, minutes=1, page_faults=2**22, memory_peak_bytes=2**34)
    .run("solve", 0.6)
    .run("handle_mm_fault", 0.4)
    .threads(1),
    "threads that strangers hold up": Job()
    .run("step._omp_fn.0", 2.4)
    .run("spin", 1.2)
    .threads(4, waited=0.1),
    "strangers on its CPUs": Job().run("solve", 2).threads(4, waited=1),
    "a thread that strangers keep from its CPU": Job(cpus=2)
    .run("solve", 0.55)
    .run("spin", 0.62)
    .threads(2, waited=0.65),
    "a stranger on one of its CPUs for a while": Job(cpus=8)
    .run("setup", 1, HALVES[0])
    .run("spin", 6, HALVES[0])
    .run("solve", 8, HALVES[1])
    .threads(8, waited=0.067),
    "ranks that strangers hold up": ranks(0.6, 0.6, 0.6, 0.6).threads(4, waited=0.2),
    "many short processes": Job(
        thread_cpu_ns=0, busiest_thread_ns=0, concurrency=[[0, 0, 10**9]], cpus=1
    )
    .run("solve", 0.6)
    .run("handle_mm_fault", 0.4),
}


def summary_of(tmp_path, *jobs, **options):
    paths = [
        write_jobs(tmp_path / f"node{number}", job, host=f"node{number}", **options)
        for number, job in enumerate(jobs, 1)
    ]
    return opctl.load(paths).summary()


def savings(summary):
    return {finding["kind"]: finding["seconds"] for finding in summary["findings"]}


def test_every_kind_has_an_ailment():
    assert {kind for _, found in AILMENTS.values() for kind in found} == set(THRESHOLDS)


@pytest.mark.parametrize("name", AILMENTS)
def test_ailment_gets_its_finding_and_no_symptom(tmp_path, name):
    job, expected = AILMENTS[name]

    summary = summary_of(tmp_path, job)

    assert savings(summary) == pytest.approx(expected, rel=0.02)
    assert list(savings(summary)) == list(expected)
    allocation = summary["cpus"] * summary["elapsed_seconds"]
    assert sum(summary["seconds"].values()) == pytest.approx(allocation)
    assert 0.98 * sum(expected.values()) <= summary["wasted_seconds"] <= allocation


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_job_gets_no_finding(tmp_path, name):
    assert savings(summary_of(tmp_path, HEALTHY[name])) == {}


@pytest.mark.parametrize(
    ("job", "cure"),
    [
        (Job().run("solve", 2).run("poll_queue", 2).threads(4), "--separate rank"),
        (Job(cpus=2).run("solve", 1).threads(2, asleep=0.5).having(seen_asleep_ns=0), "take turns"),
        (team(0.6, 0.6, 0.6, 0.6).run("spin", 1.6).threads(4), "short parallel regions"),
        (
            Job()
            .run("setup", 0.5)
            .run("solve", 0.5)
            .run("reduce", 0.5)
            .run("slow", 0.1)
            .run("spin", 2.4)
            .threads(4),
            "--callgraph dwarf",
        ),
    ],
)
def test_loss_whose_cause_is_not_shown_gets_a_note_and_no_advice(tmp_path, job, cure):
    summary = summary_of(tmp_path, job)

    assert savings(summary) == {}
    assert cure in " ".join(summary["notes"])


def test_few_samples_support_no_finding_about_code(tmp_path):
    job = Job(cpus=1, minutes=1, end_ns=NOON + 10**9).run("slow", 1 / 60).threads(1)

    summary = summary_of(tmp_path, job)

    assert (summary["findings"], summary["has_enough_samples"]) == ([], False)
    assert "too few samples" in summary["notes"][0]


@pytest.mark.parametrize("multiplexed", [0, 500])
def test_scaled_costs_are_called_estimates(tmp_path, multiplexed):
    summary = summary_of(tmp_path, Job().run("solve", 4).threads(4), multiplexed=multiplexed)

    assert ("scaled estimates" in " ".join(summary["notes"])) == bool(multiplexed)


def test_time_without_samples_is_unknown_and_not_idle(tmp_path):
    summary = summary_of(tmp_path, Job(cpu_ns=2400 * 10**9).run("slow", 1))

    assert (summary["seconds"]["unknown"], summary["seconds"]["idle"]) == (1800, 0)
    assert (summary["findings"], summary["useful_percent"]) == ([], None)


def test_nodes_merge_and_the_slow_rank_is_named_with_its_host(tmp_path):
    summary = summary_of(tmp_path, ranks(0.5, 0.5), ranks(0.5, 1, first=2))

    assert (summary["cpus"], summary["elapsed_seconds"]) == (4, 600)
    assert (summary["used_percent"], summary["useful_percent"]) == (100, 62.5)
    (finding,) = summary["findings"]
    assert finding["seconds"] == pytest.approx(900, rel=0.02)
    evidence = finding["evidence"]
    assert (evidence["rank"], evidence["host"], evidence["function"]) == (3, "node2", "solve")


def test_node_that_joins_late_was_allocated_all_along_and_one_that_sleeps_is_not_needed(tmp_path):
    late = Job(start=NOON + 5 * MINUTE, minutes=5).run("solve", 4).threads(4)

    summary = summary_of(tmp_path, Job().run("solve", 4).threads(4), late, Job().threads(0))

    assert summary["seconds"]["idle"] == 1200 + 2400
    assert savings(summary) == {"idle-cores": 2400}
    assert "--nodes=2" in summary["findings"][0]["advice"]


def test_job_that_is_requeued_elsewhere_is_not_charged_for_its_wait(tmp_path):
    again = Job(start=NOON + 60 * MINUTE).run("solve", 4).threads(4)

    summary = summary_of(tmp_path, Job().run("solve", 4).threads(4), again)

    assert (summary["elapsed_seconds"], summary["cpus"], summary["used_percent"]) == (1200, 4, 100)


def test_text_is_one_screen_and_its_command_works(tmp_path, golden):
    memory = {"memory_peak_bytes": 3 << 30, "memory_limit_bytes": 4 << 30, "oom_kills": 1}
    job = ranks(0.5, 0.5, 0.95, 0.5, **memory, **io(12, 4096), read_calls=1, read_bytes=5)
    cli = Opctl(write_jobs(tmp_path / "store", job, Job("8").run("solve", 1)))

    text = cli("summary", "--job", 7, env={"TZ": "UTC"})

    golden("summary.txt", text.replace(str(cli.session_dir), "STORE"))
    (finding,) = cli.json("summary", "--job", 7)["findings"]
    assert "rank 2 high" in cli(*shlex.split(finding["evidence"]["command"])[1:])
    assert_refused(cli.attempt("summary"), 2, "2 jobs", "--job 8")
    assert_refused(cli.attempt("summary", "--job", 9), 1, "nothing to summarise")


@pytest.mark.parametrize("option", [("--rank", 2), ("--until", "2026-01-01T12:05Z")])
def test_part_of_a_job_is_not_set_against_its_whole_allocation(tmp_path, option):
    cli = Opctl(write_jobs(tmp_path / "store", ranks(1, 1, 1, 1)))

    summary = cli.json("summary", "--job", 7, *option)

    assert (summary["cpus"], summary["seconds"]["idle"], summary["findings"]) == (None, None, [])
    assert "Only a part of the job" in summary["notes"][0]


def test_samples_without_a_record_are_judged_as_far_as_they_go(tmp_path):
    summary = summary_of(tmp_path, ranks(0.5, 0.5, 0.95, 0.5), has_records=False)

    assert list(savings(summary)) == ["rank-imbalance"]
    unknown = "elapsed_seconds", "cpus", "used_percent", "useful_percent", "wasted_seconds"
    assert [summary[key] for key in unknown] == [None] * 5
    assert "no job record" in summary["notes"][0]


def test_archive_carries_the_record_and_counts_once_beside_its_store(tmp_path):
    store = write_jobs(tmp_path / "store", ranks(0.5, 1), Job("8").threads(0))
    for job in ("7", "8"):
        archive = tmp_path / f"{job}.tar.zst"
        Opctl(store)("archive", "--job", job, "--no-binaries", "-o", archive)
        expected = opctl.load(store, job=job).summary() | {"warnings": []}

        for sources in ({}, {"session_dir": store}):
            summary = opctl.load(archive=archive, job=job, **sources).summary()
            assert summary | {"warnings": []} == expected


def test_archive_of_one_image_tells_nothing_of_the_job(tmp_path):
    store = write_jobs(tmp_path / "store", ranks(0.5, 1))
    Opctl(store)("archive", "--image", "mca_btl_vader.so", "--no-binaries", "-o", tmp_path / "one")

    assert list(Path(tmp_path / "one").rglob("*.jobs")) == []


def test_job_whose_end_was_missed_does_not_grow_with_later_sampling(tmp_path):
    ten_seconds = {"end_ns": NOON + 10 * 10**9, "is_running": False, "missed_end": True}
    store = write_jobs(
        tmp_path / "store", Job(cpus=1, minutes=1, **ten_seconds).run("solve", 1 / 6)
    )
    with writing(store) as later:
        later.begin(at=NOON + 12 * 10**9)
        later.flush({}, at=NOON + MINUTE)

    summary = opctl.load(store, job=7).summary()

    assert (summary["elapsed_seconds"], summary["used_percent"]) == (10, 100)


def test_job_that_is_too_short_to_judge_says_so(tmp_path):
    brief = Job(minutes=1).run("solve", 0.04).having(end_ns=NOON + 900_000_000)

    summary = summary_of(tmp_path, brief)

    assert summary["findings"] == []
    assert any("under 1 s" in note for note in summary["notes"])
