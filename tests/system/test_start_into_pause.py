"""A start can find that a pause has come into effect while the old events are still running."""

from unittest import mock

import pytest

from opcore.store import owned
from opctld.control.profiler import Profiler
from opctld.control.queries import Queries


@pytest.mark.needs_perf
def test_running_events_are_released_and_come_back_with_the_new_settings(scratch):
    options = {"image": [f"{scratch}/*"], "event": ["cpu-clock"], "count": ["page-faults"]}
    with owned.own(str(scratch / "store")) as root:
        profiler = Profiler(root, {}, None, None, lambda _: None)
        queries = Queries(profiler)
        profiler.start(options, None)
        try:
            # As when the last job without a pause has ended since the pauses were checked.
            with mock.patch.object(profiler.pauses, "are_in_effect", return_value=True):
                profiler.start({"slice": "5s"}, None)
            paused = queries.status()
            profiler.check_pauses()
            resumed = queries.status()
        finally:
            profiler.shut_down(forget_options=True)

    assert (paused["state"], paused["counted"]) == ("paused", ["page-faults"])
    assert (resumed["state"], resumed["settings"]["slice"]) == ("running", "5s")
