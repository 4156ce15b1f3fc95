"""A file is replaced whole or not at all, and stays what its user made it."""

import errno
import os
import stat
from unittest import mock

import pytest

from opcore import atomic
from opcore.errors import OpctlError, StoreError
from opcore.store import owned
from opctl.output_file import opened
from oprofile.daemonrc import Daemonrc
from tests.support.command import ALICE, BOB, as_user

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for other users")


def replace(path):
    with atomic.replacing(str(path)) as file:
        file.write(b"CALLGRAPH=4\n")


def export(path):
    with opened(str(path)) as file:
        file.write(b"CALLGRAPH=4\n")


def save_daemonrc(path):
    settings = Daemonrc(str(path))
    settings.set_callgraph(4)
    settings.save()


each_writer = pytest.mark.parametrize("write", [export, save_daemonrc])


def permissions(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.fixture
def old(scratch):
    (scratch / "old").write_text("old")
    return scratch / "old"


def test_store_neither_reads_nor_writes_through_a_symlink(scratch, old):
    with owned.own(str(scratch / "store")) as root:
        (link := scratch / "store/state.json").symlink_to(old)
        with pytest.raises(StoreError):
            root.read("state.json")
        root.replace("state.json", [b"new"])

    assert (old.read_text(), link.read_text(), link.is_symlink()) == ("old", "new", False)


@each_writer
def test_symlink_is_followed_and_the_mode_stays(scratch, old, write):
    old.chmod(0o604)
    (link := scratch / "link").symlink_to("old")

    write(link)

    assert (link.is_symlink(), old.read_text()) == (True, "CALLGRAPH=4\n")
    assert permissions(old)[2] == 0o604
    assert sorted(os.listdir(scratch)) == ["link", "old"]


@each_writer
def test_dangling_symlink_gets_its_target_with_the_umasks_mode(scratch, write):
    (link := scratch / "link").symlink_to("new")
    umask = os.umask(0o027)
    try:
        write(link)
    finally:
        os.umask(umask)

    assert (link.is_symlink(), permissions(scratch / "new")[2]) == (True, 0o640)


@needs_root
@each_writer
def test_root_leaves_a_users_file_theirs(old, write):
    os.chown(old, ALICE, BOB)
    old.chmod(0o640)

    write(old)

    assert permissions(old) == (ALICE, BOB, 0o640)


@needs_root
def test_colleagues_file_stays_in_the_shared_group(scratch, old):
    team = BOB + 1
    scratch.chmod(0o777)
    os.chown(old, BOB, team)
    old.chmod(0o660)
    groups = os.getgroups()
    os.setgroups([team])
    os.seteuid(ALICE)
    try:
        replace(old)
    finally:
        os.seteuid(0)
        os.setgroups(groups)

    assert permissions(old) == (ALICE, team, 0o660)


@needs_root
def test_folder_that_cannot_be_listed_takes_a_file(scratch):
    scratch.chmod(0o733)

    assert as_user(ALICE, lambda: replace(scratch / "new")) is None
    assert os.listdir(scratch) == ["new"]


def test_new_content_is_private_until_it_is_in_place(old):
    old.chmod(0o644)

    with atomic.replacing(str(old)) as file:
        file.write(b"new")
        file.flush()
        assert (old.read_text(), stat.S_IMODE(os.fstat(file.fileno()).st_mode)) == ("old", 0o600)


@each_writer
@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_full_disk_leaves_the_old_file_and_no_litter(scratch, old, write, call):
    full = OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(os, call, side_effect=full), pytest.raises(OpctlError, match="No space"):
        write(old)

    assert (old.read_text(), os.listdir(scratch)) == ("old", ["old"])


def test_interruption_leaves_the_old_file_no_litter_and_no_descriptor(scratch, old):
    descriptors = len(os.listdir("/proc/self/fd"))

    with pytest.raises(KeyboardInterrupt), atomic.replacing(str(old)):
        raise KeyboardInterrupt

    assert (old.read_text(), os.listdir(scratch)) == ("old", ["old"])
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize(("module", "call"), [(os, "fchown"), (os, "fchmod"), (atomic, "sync")])
def test_file_system_that_lacks_a_feature_takes_the_file(old, module, call):
    with mock.patch.object(module, call, side_effect=OSError(errno.EINVAL, "Invalid argument")):
        replace(old)

    assert old.read_text() == "CALLGRAPH=4\n"


def test_special_file_behind_a_symlink_is_not_replaced(scratch):
    os.mkfifo(special := scratch / "special")
    (scratch / "daemonrc").symlink_to(special)

    with pytest.raises(OpctlError, match="Not a regular file"):
        save_daemonrc(scratch / "daemonrc")

    assert special.is_fifo()
