"""Where and when a file was recorded, as far as that bears on what this machine holds now.

perf's clock counts from the boot. These bound the date of a record:

- The recording's own reading of the clock, with `perf record -k`.
- perf's clock as it is read now, in the boot that made the recording.
- When the file was created and last written, if it is the one that perf wrote.
- Its last write less FINISHING_NS, for a copy that kept the time.
- When the mapped files were created and when perf cached them, if they are at hand.
"""

import itertools
import os
import time
from functools import cached_property

from opcollect.perfdata import boot, inodes
from opcollect.perfdata.clock import DRIFT, Anchor, Clock
from opcollect.perfdata.header import Header
from opcollect.perfdata.survey import Survey
from opcore.filetimes import TICK_NS, birth_ns, latest_ns
from opcore.text import printable
from opcore.units import SECOND_NS

# perf waits up to a second for a thread of its own, and then reads build IDs and writes its header.
FINISHING_NS = 3 * SECOND_NS
# A file that was written this close to where this boot's clock puts its records is of this boot.
_COINCIDENCE_NS = 60 * SECOND_NS
# By how much a file server's clock may be behind.
_SERVER_SKEW_NS = SECOND_NS
_FAR_FUTURE_NS = 1 << 62
_MAX_BIRTHS = 1000


class Origin:
    """Dates a recording by all that is known of it.

    `clock` bounds its times, and `shift` is the best guess at turning them into UTC. Unless it
    `is_dated`, all that is known is that it lies between the creation of the files that it mapped
    and `written_ns`. perf had finished by then, and if `has_own_time`, just then.
    `root` stands for / of that machine, and `cache` is where perf caches binaries by build ID.
    """

    def __init__(
        self,
        header: Header,
        survey: Survey,
        descriptor: int,
        *,
        is_spooled: bool,
        root: str | None,
        cache: str | None,
    ) -> None:
        self.root, self.cache, self._survey = root, cache, survey
        system, first, last = os.uname(), survey.first_time, survey.last_time
        here = printable(system.nodename), system.machine
        self.is_this_host = (header.host, header.machine) == here
        self._modified_ns = os.fstat(descriptor).st_mtime_ns
        self._born_ns = None if is_spooled else birth_ns(descriptor)
        self.written_ns = latest_ns(self._modified_ns)
        self.shift = self._modified_ns - last
        self.clock = Clock((), (Anchor(last, self.written_ns),))
        self.is_this_boot = self.is_dated = False

        can_be_this_boot = self.is_this_host and header.release == system.release
        clock_id = header.events[0].attributes.clock_id
        if header.clock_reading:
            anchor = Anchor(*header.clock_reading, DRIFT * (clock_id == time.CLOCK_MONOTONIC_RAW))
            self.clock, self.shift = Clock((anchor,), (anchor,)), anchor.utc_ns - anchor.own_ns
            self.is_dated = True
            self.is_this_boot = can_be_this_boot and self.shift + first > boot.booted_ns()
        elif can_be_this_boot:
            reading = boot.read_clock(clock_id)
            if not boot.is_of_another_boot(header, survey, reading):
                self._date_by_this_boot(reading)
        self.has_own_time = self._date_by_file()
        if not self.is_dated:
            self.clock = self.clock.not_before(*self._births[-1:])

        self.shift = max(self.shift, SECOND_NS - first)
        if self.shift + last > _FAR_FUTURE_NS:
            raise ValueError("its clock is impossible")
        self.start_ns, self.end_ns = self.shift + first, self.shift + last + 1

    @property
    def sees_same_files(self) -> bool:
        """Whether inode numbers here mean what they meant to the recording."""
        return self.is_this_boot or (self.is_this_host and bool(self._births))

    def cached(self, build_id: str, name: str) -> list[str]:
        """Return where perf may have cached a build. An older perf has a file for the folder."""
        place = f"{self.cache}/.build-id/{build_id[:2]}/{build_id[2:]}"
        return [f"{place}/{name}", place] if self.cache else []

    def _date_by_this_boot(self, reading: boot.Reading) -> None:
        """Date the recording by this boot's clock, if something ties it to this boot.

        The reading alone would fit a recording of an earlier boot too.
        """
        first, last, booted_ns = self._survey.first_time, self._survey.last_time, boot.booted_ns()
        self.is_this_boot = self._created_ns >= booted_ns
        if first < SECOND_NS:  # Its records have no times, and were merely numbered.
            return
        clock = reading.clock()
        is_coincident = any(
            clock.earliest(own) - _COINCIDENCE_NS <= utc_ns <= clock.latest(own) + _COINCIDENCE_NS
            for own, utc_ns in ((first, self._created_ns), (last, self._modified_ns))
        )
        if not is_coincident:
            clock = reading.clock(boot.suspended_ns())
        if (
            clock.latest(first) >= booted_ns
            and clock.earliest(last) <= self.written_ns + _SERVER_SKEW_NS
            and (is_coincident or any(birth.utc_ns >= booted_ns for birth in self._births))
        ):
            self.clock = clock.not_after(*self.clock.upper)
            self.shift = min(self.shift, reading.shift)
            self.is_this_boot = self.is_dated = True

    def _date_by_file(self) -> bool:
        """Narrow the clock by the file's own times, and return whether they are perf's."""
        first, last = self._survey.first_time, self._survey.last_time
        # perf takes more than a tick from creating the file to the first record.
        start = Anchor(first, self._created_ns + TICK_NS)
        if self._created_ns and self._created_ns <= self.clock.latest(first):
            self.clock, self.is_dated = self.clock.not_before(start), True
            return True
        if self._born_ns is None or self._born_ns <= self._modified_ns:
            return False
        # The time was copied along with the file. One from this boot would have been coincident.
        if not self.is_dated and not (self.is_this_host and self._modified_ns > boot.booted_ns()):
            end = Anchor(last, self._modified_ns - FINISHING_NS)
            self.clock, self.is_dated = self.clock.not_before(end), True
        return self.is_dated

    @cached_property
    def _created_ns(self) -> int:
        """The time at which perf created the file, or 0 for a copy, which was written faster."""
        span_ns = self._survey.last_time - self._survey.first_time
        if self._born_ns and latest_ns(self._born_ns) + span_ns <= self._modified_ns:
            return self._born_ns
        return 0

    @cached_property
    def _births(self) -> list[Anchor]:
        """The bounds that mapped files give, if they are still here. The tightest comes last."""
        files = (file for versions in self._survey.versions.values() for file in versions)
        anchors = []
        for file in itertools.islice((file for file in files if file.generation), _MAX_BIRTHS):
            with inodes.opened([file.name]) as streams:
                anchors += [inodes.birth_anchor(self._survey, file, stream) for stream in streams]
        return sorted(filter(None, anchors), key=lambda anchor: anchor.utc_ns - anchor.own_ns)
