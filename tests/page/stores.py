"""Stores that several files of the page's tests use."""

from tests.support.graphs import FUNCTIONS, named_stacks, places
from tests.support.stores import MINUTE, NOON, writing
from tests.support.verdicts import Job, write_jobs

WEEK = 7 * 24 * 60
WAIT = "main;MPI_Allreduce;poll_queue"


def write_runs(session_dir, *runs, functions=FUNCTIONS):
    """Each run is its first minute, and the stacks of each minute from then on."""
    with writing(session_dir) as store:
        at = places(store, functions)
        for first, minutes in runs:
            store.begin(at=NOON + first * MINUTE)
            for minute, counted in enumerate(minutes, first):
                start = NOON + minute * MINUTE
                store.flush(named_stacks(at, counted, start=start), at=start + MINUTE)
    return session_dir


def write_phases(session_dir):
    """Four minutes of parsing, a week off, and four of solving."""
    solving = {"main solve exp": 20, "main walk": 10}
    return write_runs(session_dir, (0, 4 * [{"main parse": 10}]), (4 + WEEK, 4 * [solving]))


def write_ranks(session_dir, ranks=4, slow=2, minutes=10):
    """All set up for a fifth of the time. Then the others wait for the slow rank half the time."""
    job, first = Job(cpus=ranks, minutes=minutes), minutes // 5
    for rank in range(ranks):
        share = 1 if rank == slow else 0.5
        job.run("main;setup", 1, range(first), rank=rank)
        job.run("main;solve", share, range(first, minutes), rank=rank)
        if share < 1:
            job.run(WAIT, 1 - share, range(first, minutes), rank=rank)
    return write_jobs(session_dir, job.threads(ranks))
