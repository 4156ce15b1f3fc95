"""The floor suits the size of its file system."""

import os

import pytest

from opcore.store.floor import Disk, Space

KB, MB, GB, PB = 1 << 10, 1 << 20, 1 << 30, 1 << 50


def disk(size, inodes, *, free=0):
    blocks = size // 4096
    return Disk.of(
        os.statvfs_result((4096, 4096, blocks, blocks, free // 4096, inodes, 0, 0, 0, 255))
    )


@pytest.mark.parametrize(
    ("size", "inodes", "floor"),
    [
        (16 * MB, 200, Space(819 * KB, 10)),
        (100 * GB, 6_000_000, Space(512 * MB, 10_000)),
        (PB, 10**9, Space(1_073_741 * MB, 1_000_000)),
    ],
)
def test_floor(size, inodes, floor):
    assert disk(size, inodes).floor == floor


def test_blocks_that_are_reserved_for_root_are_not_room():
    assert disk(100 * GB, 0, free=513 * MB).room.bytes == MB


def test_file_system_that_states_no_totals_has_no_floor():
    assert disk(0, 0).spare.holds(Space(PB, 10**9))
