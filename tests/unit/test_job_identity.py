"""Jobs by the names that users type, their steps, and jobs that have had one number."""

from collections import Counter

import pytest

import opctl
from opcore.errors import UsageError
from opcore.store.job_record import JobRecord
from opctld.flush.job_records import continued
from opctld.jobs.counts import JobCounts
from opctld.jobs.meter import Measurement
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON
from tests.support.verdicts import OWNER, RATE, SECOND, Job, write_jobs

HOUR, DAY = 60 * MINUTE, 1440 * MINUTE
OTHER = OWNER + 1
A_CORE = 600 * RATE  # The samples of one core in a job's ten minutes.


def by(profile, dimension):
    return {row[dimension]: row["samples"] for row in profile.rows(dimension)}


def listed(store, *keys):
    return [tuple(row[key] for key in keys) for row in Opctl(store).json("jobs")["jobs"]]


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    """The task 7_1 has two nodes, and ran nothing on the second, which so lacks its name."""
    top = tmp_path_factory.mktemp("array")
    tasks = (
        Job("8", name="7_1", aliases=["sEKNKTV3WPV500"]).run("solve", 1),
        Job("7", name="7_2", start=NOON + HOUR).run("solve", 2),
        Job("fPY66riwfnP", start=NOON + 2 * HOUR).run("solve", 3),
    )
    return [write_jobs(top / "a", *tasks), write_jobs(top / "b", Job("8"), host="node2")]


@pytest.mark.parametrize("typed", ["7_1", "8", "sEKNKTV3WPV500"])
def test_task_is_whole_by_any_of_its_names(array, typed):
    profile = opctl.load(array, job=typed)
    summary = profile.summary()

    assert (summary["job"], summary["job_id"], summary["cpus"]) == ("7_1", "8", 8)
    assert (by(profile, "job"), profile.warnings) == ({"7_1": A_CORE}, [])


def test_number_of_an_array_says_how_to_select_all_of_it(array):
    assert opctl.load(array, job=7).warnings == [
        "job 7 is only 7_2; --job '7_*' selects all of them"
    ]
    assert by(opctl.load(array, job="7_*"), "job") == {"7_1": A_CORE, "7_2": 2 * A_CORE}
    assert opctl.load(array, job="7_2,7_3").warnings == ["job 7_3 has no samples in what was read"]


def test_flux_id_is_taken_as_flux_prints_it(array):
    assert opctl.load(array, job="\N{LATIN SMALL LETTER F WITH HOOK}PY66riwfnP").total == 3 * A_CORE


def test_listing_has_names_and_numbers(array):
    assert listed(array[0], "job", "job_id")[:2] == [("7_1", "8"), ("7_2", "7")]


def test_name_is_found_with_an_index_that_is_derived_anew(tmp_path):
    store = write_jobs(tmp_path / "store", Job("8", name="7_1").run("solve", 1))
    (store / "samples/current/jobs/index").unlink()

    assert opctl.load(store, job="7_1").total == A_CORE


def test_name_that_two_jobs_claim_stands_for_neither(tmp_path):
    jobs = Job("8", name="7_1"), Job("9", name="7_1", owner=OTHER)
    store = write_jobs(tmp_path / "store", *(job.run("solve", 1) for job in jobs))

    with pytest.raises(UsageError, match=r"several jobs go by 7_1: 8 .*, 9 "):
        opctl.load(store, job="7_1")
    assert opctl.load(store, job="7_1", user=OWNER).summary()["job_id"] == "8"
    assert by(opctl.load(store), "job").keys() == {"8", "9"}


def test_steps_are_told_apart_and_selected(tmp_path):
    def within(job, step):
        return {"cgroup": f"/slurm/uid_1/job_{job}/step_{step}/task_0"}

    task = Job("8", name="7_1").run("setup", 1, **within(8, "batch"))
    other = Job("9").run("solve", 1, **within(9, 1))
    store = write_jobs(tmp_path / "store", task.run("solve", 2, **within(8, 0)), other)

    assert by(opctl.load(store, job="7_1"), "step") == {"7_1.batch": A_CORE, "7_1.0": 2 * A_CORE}
    assert by(opctl.load(store, job="7_1.0", by="symbol"), "symbol") == {"solve": 2 * A_CORE}
    assert by(opctl.load(store, job="8.batch,9"), "step").keys() == {"7_1.batch", "9.1"}
    assert opctl.load(store, job="8.0,8").total == 3 * A_CORE
    assert "no sample is of that step" in opctl.load(store, job="8.5").why_empty
    assert opctl.load(store, job="8.0").summary()["used_percent"] is None


def slurms(start, restarts=0, **fields):
    return {"start": start, "run_start_ns": start, "restarts": restarts, "gid": 1, **fields}


@pytest.mark.parametrize("place", ["same store", "another node"])
@pytest.mark.parametrize(
    ("later", "has_records"),
    [
        ({"start": NOON + HOUR, "owner": OTHER}, True),
        (slurms(NOON + HOUR), True),
        ({"start": NOON + 40 * DAY}, True),
        ({"start": NOON + HOUR, "owner": OTHER}, False),
        ({"start": NOON + 40 * DAY}, False),
    ],
)
def test_jobs_of_one_number_are_never_summed(tmp_path, place, later, has_records):
    jobs = Job(**slurms(NOON)).run("setup", 1), Job(**later).run("solve", 2)
    if place == "same store":
        write_jobs(tmp_path / "a", *jobs, has_records=has_records)
    for name, job in zip("ab", jobs if place == "another node" else (), strict=False):
        write_jobs(tmp_path / name, job, host=name, has_records=has_records)
    stores = f"{tmp_path}/?"

    latest = opctl.load(stores, job=7)
    assert by(latest, "symbol") == {"solve": 2 * A_CORE}
    (warning,) = latest.warnings
    earlier = opctl.load(stores, job=7, until=warning.split("'")[-2])
    assert by(earlier, "symbol") == {"setup": A_CORE}
    assert "used again" not in str(earlier.warnings)
    assert sorted(by(opctl.load(stores, by="job"), "job").values()) == [A_CORE, 2 * A_CORE]
    used = [25, 50] if has_records else [None, None]
    assert [profile.summary()["used_percent"] for profile in (earlier, latest)] == used
    assert listed(stores, "job", "cpu_seconds", "used_percent") == [
        ("7", 600, used[0]),
        ("7", 1200, used[1]),
    ]
    with pytest.raises(UsageError, match="of 2 jobs"):
        opctl.load(stores).summary()


@pytest.mark.parametrize("hosts", ["aa", "ab"])
@pytest.mark.parametrize("later", [slurms(NOON + 40 * DAY, restarts=1), {"start": NOON + HOUR}])
def test_runs_of_a_requeued_job_are_one_job(tmp_path, hosts, later):
    for host, job in zip(hosts, (Job(**slurms(NOON)), Job(**later)), strict=True):
        write_jobs(tmp_path / host, job.run("solve", 1), host=host)

    profile = opctl.load(f"{tmp_path}/?", job=7)

    assert (profile.total, profile.warnings) == (2 * A_CORE, [])
    assert listed(f"{tmp_path}/?", "job", "elapsed_seconds") == [("7", 1200)]


def test_each_run_gets_the_cycles_of_its_own_time():
    def running(start_ns):
        return [Measurement(JobRecord(job="7", host="", start_ns=start_ns, end_ns=9), Counter())]

    def counted(start_ns, cycles, instructions):
        totals = {"7": {"cycles:u": cycles, "instructions:u": instructions, "branches": 1}}
        ((record, _),) = counts.added_to(running(start_ns), totals)
        return record.cycles, record.instructions

    counts = JobCounts()

    assert [counted(1, 100, 200), counted(1, 1000, 3000)] == [(100, 200), (1000, 3000)]
    assert counted(2, 1500, 3250) == (500, 250)
    assert counted(2, 10, 20) == (510, 270)  # The totals have started afresh.


def test_summary_has_the_ipc_only_if_every_busy_host_was_counted(tmp_path):
    for host, cycles in (("a", 1000), ("b", 3000), ("c", None)):
        job = Job(cycles=cycles, instructions=cycles and 5000).run("solve", 1)
        write_jobs(tmp_path / host, job, host=host)

    assert opctl.load(f"{tmp_path}/[ab]", job=7).summary()["ipc"] == 2.5
    assert opctl.load(f"{tmp_path}/?", job=7).summary()["ipc"] is None


def test_array_of_pbs_is_whole_where_the_cgroups_have_the_names_of_its_tasks(tmp_path):
    ids = "815[1]", "815[2]", "816[1]"
    store = write_jobs(tmp_path / "store", *(Job(job).run("solve", 1) for job in ids))

    assert by(opctl.load(store, job="815[]"), "job") == {"815[1]": A_CORE, "815[2]": A_CORE}


@pytest.mark.parametrize(
    ("later", "choice"),
    [
        (Job("20", name="7_9", owner=OTHER, start=NOON + DAY), {"user": OTHER}),
        (Job("8", name="7_1", **slurms(NOON + DAY)), {"since": (NOON + DAY) // SECOND}),
    ],
)
def test_arrays_of_one_number_are_never_summed(tmp_path, later, choice):
    tasks = Job("8", name="7_1", **slurms(NOON)), Job("9", name="7_2", **slurms(NOON))
    store = write_jobs(tmp_path / "store", *(job.run("solve", 1) for job in (*tasks, later)))

    with pytest.raises(UsageError, match=r"7_\* stands for jobs that were not submitted together"):
        opctl.load(store, job="7_*")
    assert opctl.load(store, job="7_*", **choice).total == A_CORE
    assert len(Opctl(store).json("jobs", "--job", "7_*")["jobs"]) == 3


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    """The number 8 has been that of a task of two arrays, and then of a plain job."""
    step = {"cgroup": "/slurm/uid_1/job_8/step_0"}
    jobs = (
        Job("8", name=name, **slurms(NOON + cores * HOUR)).run("solve", cores, **step)
        for cores, name in enumerate(("7_1", "5_3", "5_3", None), 1)
    )
    return write_jobs(tmp_path_factory.mktemp("wrapped") / "store", *jobs)


@pytest.mark.parametrize("typed", ["7_1", "7_1.0", "7_*", "7_*.0"])
def test_name_selects_its_own_job_among_those_of_its_number(wrapped, typed):
    profile = opctl.load(wrapped, job=typed)
    rows = Opctl(wrapped).json("jobs", "--job", typed)["jobs"]

    assert (profile.total, profile.warnings) == (A_CORE, [])
    assert [(row["job"], row["samples"]) for row in rows] == [("7_1", A_CORE)]


@pytest.mark.parametrize(("typed", "cores"), [("5_3", 3), ("8.0", 4)])
def test_name_that_is_used_again_tells_of_the_job_before(wrapped, typed, cores):
    latest = opctl.load(wrapped, job=typed)
    (warning,) = latest.warnings
    earlier = opctl.load(wrapped, job=typed, until=warning.split("'")[-2])

    assert (latest.total, earlier.total) == (cores * A_CORE, (cores - 1) * A_CORE)


def test_each_job_of_one_number_is_listed_under_its_own_name(wrapped):
    assert listed(wrapped, "job") == [("7_1",), ("5_3",), ("5_3",), ("8",)]


def test_run_with_only_roots_helpers_leaves_the_owners_account():
    account = {"gid": 100, "groups": [100, 200], "home": b"/home/alice", "user_name": b"alice"}
    first = Job(**account).record("node1")
    idle = Job(owner=0, start=NOON + HOUR, gid=0, groups=[0], home=b"/root").record("node1")

    for runs in ((first, idle), (idle.replace(start_ns=0, end_ns=1), first)):
        record = continued(runs[0], Measurement(runs[1], Counter()))
        assert (record.owner, {name: getattr(record, name) for name in account}) == (OWNER, account)
    unread = continued(idle, Measurement(Job(start=NOON + DAY).record("node1"), Counter()))
    assert (unread.owner, unread.gid, unread.groups, unread.home) == (OWNER, None, None, None)
