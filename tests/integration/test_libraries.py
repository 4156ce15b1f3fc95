"""What opctl relies on in its libraries and no other quick test shows, for `make test-lowest`."""

import os
import socket
import sys

import msgpack

from opctld.systemd.manager import Manager
from tests.support.programs import run


def test_listing_the_mounts_touches_none():
    """A dead mount would hang the daemon's start. psutil before 6 calls pathconf, and so statfs."""
    program = (
        "import os; os.pathconf = os.statvfs = lambda path, *_: exit(f'it touched {path}');"
        "import psutil; print(len(psutil.disk_partitions(all=True)))"
    )
    assert int(run(sys.executable, "-c", program)) > 0


def test_msgpack_is_compiled():
    """A release that predates this Python silently installs its pure Python fallback."""
    assert msgpack.Unpacker.__module__ == "msgpack._cmsgpack"


def test_systemd_is_notified(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    monkeypatch.setattr("faulthandler.enable", lambda: None)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(os.environ["NOTIFY_SOCKET"])
        systemd.settimeout(60)
        manager = Manager()
        manager.attach()
        manager.stopping()
        assert systemd.recv(100) == b"STOPPING=1"
