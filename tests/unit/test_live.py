"""The model of `opctl top`, on made-up replies."""

import pytest

from opanalysis.live.activity import Ranking
from opanalysis.live.feed import Feed
from opanalysis.live.text import page_of
from opanalysis.live.view import View
from opcore.errors import DaemonUnavailable
from tests.support.stores import writing

IMAGE = []


def series(app, offset, samples, events, event="cycles"):
    counts = {"offsets": [offset], "samples": [samples], "events": [events]}
    return {"app": app, "event": event, "image": IMAGE, **counts}


class Daemon:
    def __init__(self, store):
        self.asked = []
        self.events = ["cycles", "faults"]
        self.counters = []
        self._series = []
        self.view = View(Feed(self._recent, lambda: self.counters), Ranking(str(store), []))
        self.send()

    def send(self, *each):
        self._series = each
        self.view.feed.poll()

    def shown(self, *keys):
        return [tuple(row[key] for key in keys) for row in self.view.update()["rows"]]

    def _recent(self, after):
        self.asked.append(after)
        if not self.events and not self.counters:
            raise DaemonUnavailable("gone")
        events = [{"name": name} for name in self.events]
        reply = {"serial": len(self.asked), "state": "running", "events": events}
        return reply | {"series": self._series}


@pytest.fixture
def daemon(tmp_path):
    with writing(tmp_path) as store:
        IMAGE[:] = store.image("/lib/c", [(0, 16, "f0"), (16, 16, "f1")])
    return Daemon(tmp_path)


def test_shares_are_of_events_and_offsets_join_by_symbol(daemon):
    daemon.send(series("/a", 0, 5, 10), series("/a", 8, 4, 15), series("/b", 16, 1, 75))

    assert daemon.shown("app", "samples", "percent") == [("/b", 1, 75), ("/a", 9, 25)]
    daemon.view.next_view()
    assert daemon.shown("image", "percent") == [("/lib/c", 100)]
    daemon.view.next_view()
    assert daemon.shown("app", "symbol", "events") == [("/b", "f1", 75), ("/a", "f0", 25)]


def test_pause_freezes_the_view_but_not_the_total(daemon):
    daemon.view.is_total = True
    daemon.send(series("/a", 0, 1, 1))
    daemon.view.toggle_pause()
    daemon.send(series("/a", 0, 2, 2))

    assert daemon.shown("samples") == [(1,)]
    daemon.view.toggle_pause()
    assert daemon.shown("samples") == [(3,)]
    daemon.view.is_total = False
    assert daemon.shown("samples") == [(2,)]


def test_event_that_the_daemon_dropped_gives_way_to_its_first(daemon):
    both = series("/a", 0, 1, 1), series("/b", 0, 1, 1, "faults")
    daemon.send(*both)
    daemon.view.next_event()
    assert daemon.shown("app") == [("/b",)]

    daemon.events = ["cycles"]
    daemon.send(*both)
    assert daemon.shown("app") == [("/a",)]


def test_serial_is_not_passed_to_the_next_daemon(daemon):
    daemon.events = []
    with pytest.raises(DaemonUnavailable):
        daemon.send()
    daemon.events = ["cycles"]
    daemon.send()

    assert daemon.asked == [None, 1, None]


def test_counters_say_how_far_to_trust_them(daemon):
    row = {"app": "/a", "event": "cycles", "value": 1000, "exact": False, "metrics": {}}
    daemon.events = []
    daemon.counters = [
        row | {"app": None, "cgroup": "/job", "exact": True, "metrics": {"ipc": 2}},
        row | {"value": None, "scaled": True},
        row | {"source": "sampling"},
        row,
    ]
    daemon.send()

    assert [" ".join(line.split()) for line in page_of(daemon.view.update()).table[1:]] == [
        "1,000 cycles cgroup /job 2.00 per cycle",
        "not counted cycles /a scaled",
        "1,000 cycles /a estimate",
        "1,000 cycles /a at least",
    ]
