"""Processes come and go for ever. benchmarks/lifetimes.py replays a million at the true bounds."""

import gc
import sys

import psutil

import opctl
from opcollect.perf import cgroups
from opcore.schedulers import job_of
from opcore.store import owned
from opctld.flush import writer
from opctld.resolve import identifier, images, inspections, mapped_files
from tests.support.lifetimes import A_FLUSH, SAMPLES_A_PROCESS, Node

NOVEL_EVERY = 50


def test_nothing_is_left_of_processes_that_have_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_SPARE_IMAGES", 128)
    monkeypatch.setattr(inspections, "_MAX_KNOWN", 64)
    monkeypatch.setattr(identifier, "_MAX_STAMPS", 64)
    monkeypatch.setattr(cgroups, "_MAX_NAMES", 2048)
    monkeypatch.setattr(writer, "_SPARE_ENDS", 64)
    readings = []

    with owned.own(str(tmp_path / "store")) as root:
        node = Node(root, tmp_path, NOVEL_EVERY)
        for _ in range(9):
            node.run_until_flushed()
            for cache in (mapped_files.true_path, job_of):  # Their bounds cannot be lowered.
                assert cache.cache_info().maxsize
                cache.cache_clear()
            gc.collect()
            counts = sys.getallocatedblocks(), psutil.Process().num_fds(), node.processes_known
            readings.append(counts)
        node.close()

    objects, descriptors, processes = zip(*readings, strict=True)
    # Keeping anything of each new program, the rarest thing here, would take more.
    assert min(objects[6:]) - max(objects[2:5]) < 2 * A_FLUSH // NOVEL_EVERY
    assert max(descriptors[6:]) <= max(descriptors[:6])
    assert max(processes) < A_FLUSH / 2
    assert opctl.load(tmp_path / "store").total == node.started * SAMPLES_A_PROCESS
