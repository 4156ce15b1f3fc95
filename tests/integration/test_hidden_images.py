"""An image is warned of only where a row that is shown has some of it."""

import subprocess
from pathlib import Path

import pytest

from opcore.model.images import Image
from opcore.store import owned
from tests.support.command import OPCTL, Opctl
from tests.support.stores import MINUTE, NOON, stacks, writing


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """In both sessions, a library without names calls `rare`, and has no samples of its own."""
    folder = tmp_path_factory.mktemp("store")
    with writing(folder) as store:
        app = store.image("/bin/app", [(0, 16, "main"), (16, 16, "hot"), (32, 16, "rare")])
        gone = Image("/lib/gone.so", "c2" * 20)
        for start, samples in ((NOON, 900), (NOON + 5 * MINUTE, 400)):
            called = {((app, 1), (app, 17)): samples, ((app, 1), (gone, 1), (app, 33)): 10}
            store.begin(at=start)
            store.flush(stacks(called, start=start), at=start + MINUTE)
            if start == NOON:
                owned.save_current(store.root, "previous")
                store.writer.forget_session()
    return folder


@pytest.mark.parametrize(
    ("words", "is_warned"),
    [
        ("report --by symbol", True),
        ("report --by symbol -n 1", False),
        ("report --by symbol --symbol hot", False),
        ("report --by symbol --symbol gone*", True),
        ("report --by symbol --symbol none", True),
        ("diff --inclusive", True),
        ("diff --inclusive --significant", False),
        ("diff --inclusive -n 1", False),
        ("diff --inclusive -n 1 -v", True),
        ("diff --inclusive --symbol hot", False),
        ("diff --inclusive --symbol none", True),
    ],
)
def test_opctl(store, words, is_warned):
    result = Opctl(store).attempt(*words.split())

    assert result.returncode == 0
    assert ("warning: /lib/gone.so" in result.stderr) == is_warned


@pytest.mark.parametrize(
    ("words", "is_warned"),
    [("-c", True), ("-c -t 10", False), ("-cX", True), ("-cX -i hot", False)],
)
def test_opreport_with_calls(store, words, is_warned):
    assert ("/lib/gone.so" in opreport_warnings(store, words)) == is_warned


@pytest.mark.parametrize("words", ["-X", "-l { session:previous } { }"])
def test_opreport_with_samples_in_the_image(tmp_path, words):
    with writing(tmp_path) as store:
        app, gone = store.image("/bin/app", [(0, 16, "main")]), Image("/lib/gone.so", "c2" * 20)
        for is_previous in (True, False):
            store.begin()
            store.flush(stacks({((app, 1),): 99, ((app, 1), (gone, 1)): 1}))
            if is_previous:
                owned.save_current(store.root, "previous")
                store.writer.forget_session()

    assert "/lib/gone.so" in opreport_warnings(tmp_path, words)
    assert "/lib/gone.so" not in opreport_warnings(tmp_path, f"{words} -t 10")


def opreport_warnings(store, words):
    line = [Path(OPCTL).with_name("opreport"), *words.split(), "--session-dir", store]
    return subprocess.run(line, capture_output=True, text=True, check=True).stderr
