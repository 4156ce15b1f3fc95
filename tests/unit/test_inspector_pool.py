import os
import signal
import sys
from pathlib import Path

import psutil

from opctld.inspector.pool import Inspectors


def test_inspector_blocks_signals_and_has_no_memory_file_for_its_errors():
    inspectors, before = Inspectors(), set(psutil.Process().children())
    with open(sys.executable, "rb") as file:
        assert inspectors.build_of(0, file.fileno())
    (inspector,) = set(psutil.Process().children()) - before
    status = Path(f"/proc/{inspector.pid}/status").read_text()
    blocked = int(status.partition("SigBlk:")[2].split()[0], 16)
    try:
        assert blocked >> signal.SIGTERM - 1 & 1
        if os.geteuid() == 0:  # The inspector hides its descriptors from anyone else.
            assert os.readlink(f"/proc/{inspector.pid}/fd/2") == os.devnull
    finally:
        inspectors.close()
