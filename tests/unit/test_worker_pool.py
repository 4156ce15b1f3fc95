import threading

from opctld.resolve.worker_pool import WorkerPool
from tests.support.checks import wait_until


def test_items_of_one_queue_run_in_order():
    pool, done = WorkerPool("test", timeout_seconds=60), []
    for number in range(100):
        pool.submit("queue", lambda number=number: done.append(number))

    pool.wait()

    assert done == list(range(100))


def test_hung_queue_holds_up_neither_other_queues_nor_the_caller():
    pool, done = WorkerPool("test", timeout_seconds=0.5), []
    recovered, ran = threading.Event(), threading.Event()
    pool.submit("hung", recovered.wait)
    pool.submit("hung", lambda: done.append("behind"))
    pool.submit("healthy", ran.set)

    pool.wait()

    assert ran.wait(60)
    assert done == []
    recovered.set()


def test_an_item_does_not_wait_for_a_thread_that_stood_by_for_an_earlier_one(monkeypatch):
    monkeypatch.setattr("opctld.resolve.worker_pool._OVERTAKE_SECONDS", 3600)
    pool, release, ran = (
        WorkerPool("test", timeout_seconds=60),
        threading.Event(),
        threading.Event(),
    )
    pool.submit("slow", release.wait)
    pool.submit("other", lambda: None)
    wait_until(lambda: pool._overtakers)
    release.set()
    pool.wait()

    pool.submit("slow", ran.set)

    assert ran.wait(60)
