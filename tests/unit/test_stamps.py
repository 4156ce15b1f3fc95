"""By when a file on a server must have changed, whatever that server's clock says."""

import time

import pytest

from opctld.resolve.mounts import Mount
from opctld.resolve.stamps import Changes, Stamp

SECOND, HOUR = 10**9, 3600 * 10**9
SERVER, DISK = Mount(50, b"server:/home", True, None), Mount(8, b"/dev/sda", False, None)
skews = pytest.mark.parametrize("skew", [0, 40 * SECOND, -40 * SECOND, 99 * HOUR, -99 * HOUR])


def stamp(inode, offset_ns):
    stamped_ns = time.time_ns() + offset_ns | 1
    return Stamp(50, inode, 100, stamped_ns, stamped_ns, 0, 1)


@skews
def test_change_is_dated_no_earlier_than_it_came_and_no_later_than_it_was_seen(skew):
    changes = Changes()
    changes.date(stamp(1, skew - HOUR), SERVER, 0)
    changed_ns, new = time.monotonic_ns(), stamp(2, skew)

    first = changes.date(new, SERVER, 0).latest_ns

    assert changed_ns <= first <= time.monotonic_ns()
    assert changes.date(new, SERVER, 0).latest_ns == first


@pytest.mark.parametrize("skew", [0, -99 * HOUR])
def test_newer_file_proves_that_an_old_one_is_old(skew):
    changes = Changes()
    changes.date(stamp(1, skew), SERVER, 0)

    age_ns = time.monotonic_ns() - changes.date(stamp(2, skew - HOUR), SERVER, 0).latest_ns

    assert age_ns == pytest.approx(HOUR - 60 * SECOND, abs=30 * SECOND)


def test_time_from_before_the_last_look_is_not_believed():
    """As when the clock is set back, or the file was written by a node whose own is behind."""
    changes = Changes()
    changes.date(stamp(1, 0), SERVER, 0)
    changed_ns = time.monotonic_ns()

    assert min(changes.date(stamp(1, -HOUR), SERVER, 0)) >= changed_ns


def test_local_time_is_believed_unless_it_is_in_the_future():
    changes = Changes()

    assert changes.date(stamp(1, -HOUR), DISK, 0).latest_ns < time.monotonic_ns() - HOUR + SECOND
    assert changes.date(stamp(2, HOUR), DISK, 0).latest_ns <= time.monotonic_ns()
