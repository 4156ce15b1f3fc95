"""From replayed guest-mode samples, through the real flusher, to a report."""

import opctl
from opcore.store import owned
from opctld.flush.flusher import Flusher
from opctld.flush.writer import SessionWriter
from opctld.maintenance.rationing import Rations
from opctld.resolve.tracker import Tracker
from tests.support import replay


def test_each_vm_gets_a_pair_of_images_that_can_be_selected(tmp_path):
    machine = replay.Machine()
    for pid in (4194301, 4194302):
        machine.processes[0].write(replay.launch(1, pid, "/qemu"))
        for mode in (replay.GUEST_KERNEL, replay.GUEST_USER, replay.HYPERVISOR):
            machine.samples[0].write(replay.sample(10, pid, 0x1004, mode=mode))
    machine.drain.drain(replay.SECOND)
    with owned.own(str(tmp_path)) as root:
        Flusher(
            machine.drain,
            Tracker(machine.drain, root),
            SessionWriter(root),
            ["cycles"],
            Rations(root).admit,
        ).flush()

    def images(**selection):
        return {row["image"]: row["samples"] for row in opctl.load(tmp_path, **selection).rows()}

    pairs = {
        f"[guest-{side}:{pid}]": 1 for side in ("kernel", "user") for pid in (4194301, 4194302)
    }
    assert images() == pairs | {"[hypervisor]": 2}
    assert images(image="[guest-user:4194302]") == {"[guest-user:4194302]": 1}
    assert images(image="[guest-kernel]").keys() == {
        "[guest-kernel:4194301]",
        "[guest-kernel:4194302]",
    }
