"""Which processes a flush compares with their files."""

import functools

from tests.support import replay
from tests.support.replay import SECOND, launch, sample


def test_check_without_files_leaves_a_process_to_the_next_flush(monkeypatch):
    monkeypatch.setattr(replay, "Drain", functools.partial(replay.Drain, is_live=True))
    machine = replay.Machine(1)
    machine.processes[0].write(launch(10, 7, "/app"))
    machine.samples[0].write(sample(15, 7, 0x1500))
    machine.drain.drain(SECOND)
    corrections = machine.drain.corrections

    assert corrections.begin_check(7, False)
    assert [pid for pid, _ in corrections.unchecked()] == [7]
    assert corrections.begin_check(7, True)
    assert corrections.unchecked() == []
