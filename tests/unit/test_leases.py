"""Who counts as a live writer, where no process of this machine can stand for another node."""

import os
import time

import pytest

from opcore.errors import StoreBusy
from opcore.store import layout, leases, owned
from opcore.store.leases import Writer
from opctld.control.launches import launch_in


@pytest.fixture
def root(tmp_path):
    with owned.open_private(str(tmp_path / "store")) as folder:
        layout.open_session(folder, layout.CURRENT, create=True).close()
        yield folder


def plant(root, host, *, age=0, kind=leases.DAEMON, inside=""):
    """The lease of a process under another kernel."""
    writer = Writer("0" * 16, kind, "another-boot", 812, "100", host)
    os.makedirs(folder := f"{root.path}/writers/{inside}", exist_ok=True)
    open(path := f"{folder}/{writer.name}", "w").close()
    os.utime(path, (time.time() - age,) * 2)
    return writer


def test_another_host_is_live_until_its_lease_expires(root):
    writer = plant(root, "far", age=leases.EXPIRY_SECONDS / 2)
    with pytest.raises(StoreBusy, match="a daemon on far"):
        owned.discard_current(root)
    assert leases.is_alive(root, writer)

    plant(root, "far", age=leases.EXPIRY_SECONDS + 1)
    owned.discard_current(root)

    assert layout.session_names(root) == []


def test_this_hosts_lease_from_before_a_reboot_is_dead_at_once(root):
    writer = plant(root, layout.host_name(), kind=leases.RECORDING)

    assert (leases.others(root), leases.is_alive(root, writer)) == ([], False)


def test_no_kept_file_is_pruned_while_another_host_writes(root):
    with root.folder(layout.IMAGES, create=True) as images:
        images.replace("0" * 64 + ".zst", [b"not referenced yet"])
        plant(root, "far", kind=leases.RANK)
        owned.prune_kept(root)
        assert len(images.names()) == 1

        plant(root, "far", kind=leases.RANK, age=leases.EXPIRY_SECONDS + 1)
        owned.prune_kept(root)
        assert images.names() == []


def test_mutex_is_held_by_one_and_taken_from_the_dead(root):
    plant(root, "far", kind="mutex", age=leases.EXPIRY_SECONDS + 1, inside="mutex")

    with leases.mutex(root), leases.trying_mutex(root) as is_held_twice:
        assert not is_held_twice
    assert os.listdir(f"{root.path}/writers") == []


@pytest.mark.parametrize("rank", ["OMPI_COMM_WORLD_RANK", "PMIX_RANK"])
def test_ranks_agree_though_only_the_remote_ones_are_in_a_step(rank):
    local = {rank: "0", "PMIX_NAMESPACE": "prterun-a-1@1", "SLURM_JOB_ID": "7"}
    local |= {"OMPI_COMM_WORLD_SIZE": "2"} if rank.startswith("OMPI") else {}
    remote = local | {"SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "1"}
    later = local | {"PMIX_NAMESPACE": "prterun-a-2@1"}

    keys = [launch_in(environment, 0, None).key for environment in (local, remote, later)]

    assert keys[0] == keys[1] != keys[2]


def test_hydras_launches_differ_by_their_address_and_a_requeued_job_by_its_count():
    hydra = {"PMI_RANK": "0", "PMI_SIZE": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}

    assert launch_in(hydra, 0, "a:1").key != launch_in(hydra, 0, "a:2").key
    again = hydra | {"SLURM_RESTART_COUNT": "1"}
    assert launch_in(hydra, 0, None).key != launch_in(again, 0, None).key
