"""The time by which the store ages."""

import contextlib
import json
import logging
import time

from opcore import proc
from opcore.errors import StoreError
from opcore.store.folder import Folder
from opctld.maintenance.tiers import DAY_NS, HOUR_NS, MINUTE_NS

log = logging.getLogger(__name__)

FILE_NAME = "clock.json"
# So that a clock that goes wrong before a long weekend can be put right after it.
_LONGEST_WAIT_NS = 3 * DAY_NS


class RetentionClock:
    """The time of day, but a step counts only once it has lasted. Until then, the earlier time.

    What is merged or has expired cannot be brought back when a wrong clock is put right. A clock is
    most often wrong just after a boot, so the time that the machine was off counts as a step.
    """

    def __init__(self, root: Folder) -> None:
        self._root = root
        # From the time since the boot to the accepted time.
        self._offset_ns: int | None = None
        self._stepped_at_ns: int | None = None
        self._saved_at_ns: int | None = None
        self._has_warned = False

    def now_ns(self) -> int:
        since_boot_ns = _since_boot_ns()
        shown_offset_ns = time.time_ns() - since_boot_ns
        if self._offset_ns is None:
            self._offset_ns = shown_offset_ns
            self._load(since_boot_ns)
        if self._stepped_at_ns is None:
            self._stepped_at_ns = since_boot_ns
        step_ns = shown_offset_ns - self._offset_ns
        wait_ns = _LONGEST_WAIT_NS if abs(step_ns) > DAY_NS else HOUR_NS
        if abs(step_ns) < MINUTE_NS or since_boot_ns - self._stepped_at_ns >= wait_ns:
            self.accept_system_time()
        elif step_ns > DAY_NS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "the clock has leapt %.0f days ahead; in case it is wrong, the store ages by the "
                "old time for 3 days, or until --retention is changed",
                step_ns / DAY_NS,
            )
        if self._saved_at_ns is None or since_boot_ns - self._saved_at_ns >= MINUTE_NS:
            self._save(since_boot_ns)
        return since_boot_ns + min(self._offset_ns, shown_offset_ns)

    def accept_system_time(self) -> None:
        offset_ns = time.time_ns() - _since_boot_ns()
        if abs(offset_ns - (self._offset_ns or 0)) >= MINUTE_NS:
            self._saved_at_ns = None
        self._offset_ns = offset_ns
        self._stepped_at_ns, self._has_warned = None, False

    def _save(self, since_boot_ns: int) -> None:
        saved = {
            "boot": proc.boot_id(),
            "since_boot_ns": since_boot_ns,
            "offset_ns": self._offset_ns,
            "doubted_since_ns": self._stepped_at_ns,
        }
        with contextlib.suppress(StoreError):  # With an older one, the next daemon waits longer.
            self._root.replace(FILE_NAME, [json.dumps(saved).encode()], 0o600)
            self._saved_at_ns = since_boot_ns

    def _load(self, since_boot_ns: int) -> None:
        with contextlib.suppress(StoreError, ValueError, KeyError, TypeError, OverflowError):
            saved = json.loads(self._root.read(FILE_NAME))
            # After a reboot, it goes on as if no time had passed.
            is_same_boot = saved["boot"] == proc.boot_id()
            shift_ns = 0 if is_same_boot else int(saved["since_boot_ns"]) - since_boot_ns
            self._offset_ns = int(saved["offset_ns"]) + shift_ns
            if saved["doubted_since_ns"] is not None:
                self._stepped_at_ns = int(saved["doubted_since_ns"]) - shift_ns


def _since_boot_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
