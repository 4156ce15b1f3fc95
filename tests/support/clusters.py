"""The stores of a small cluster, with known contents."""

from tests.support.stores import MINUTE, NOON, counts, writing

SECOND = 10**9
SOLVE, WAIT, LOG = 0x100, 0x200, 0x300
_FUNCTIONS = [(SOLVE, 0x100, "solve"), (WAIT, 0x100, "wait"), (LOG, 0x100, "log")]
# So that a thousand samples are a second.
PERIOD = SECOND // 1000


def write_node(folder, host, samples, *, period=PERIOD, at=NOON, **key):
    """Write a store with two minutes of /opt/app, each with these samples. Return its path."""
    with writing(folder / host) as store:
        image = store.image("/opt/app", _FUNCTIONS)
        store.begin(key.get("event", "cpu-clock"), host=host, at=at)
        for start in (at, at + MINUTE):
            series = counts(image, samples, period=period, start=start, **key)
            store.flush(series, at=start + MINUTE)
    return folder / host


def write_cluster(folder, nodes=4):
    """Write a store for each rank's node. Rank 2 solves four times as long, and never waits."""
    for rank in range(nodes):
        samples = {SOLVE: 2000} if rank == 2 else {SOLVE: 300, SOLVE + 8: 200, WAIT: 1500}
        samples |= {LOG: 1} if rank == 1 else {}
        write_node(folder, f"node{rank + 1:02}", samples, rank=rank, job="7")
    return folder / "*"
