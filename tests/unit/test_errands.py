import threading

from opctld.resolve.worker_pool import WorkerPool
from tests.support.checks import wait_until


def test_jobs_of_one_lane_run_in_order():
    errands, done = WorkerPool("test", timeout_seconds=60), []
    for number in range(100):
        errands.submit("lane", lambda number=number: done.append(number))

    errands.wait()

    assert done == list(range(100))


def test_hung_lane_holds_up_neither_other_lanes_nor_the_caller():
    errands, done = WorkerPool("test", timeout_seconds=0.5), []
    recovered, ran = threading.Event(), threading.Event()
    errands.submit("hung", recovered.wait)
    errands.submit("hung", lambda: done.append("behind"))
    errands.submit("healthy", ran.set)

    errands.wait()

    assert ran.wait(60)
    assert done == []
    recovered.set()


def test_a_job_does_not_wait_for_a_thread_that_stood_by_for_an_earlier_one(monkeypatch):
    monkeypatch.setattr("opctld.resolve.worker_pool._OVERTAKE_SECONDS", 3600)
    errands, release, ran = (
        WorkerPool("test", timeout_seconds=60),
        threading.Event(),
        threading.Event(),
    )
    errands.submit("slow", release.wait)
    errands.submit("other", lambda: None)
    wait_until(lambda: errands._overtakers)
    release.set()
    errands.wait()

    errands.submit("slow", ran.set)

    assert ran.wait(60)
