"""Names a process's generated code from its own files, and from those of its ancestors."""

import os

from opcollect.perfdata.header import Header
from opcollect.perfdata.jit import PerfMaps
from opcollect.perfdata.jitdumps import Jitdumps
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.survey import Survey

_MAX_ANCESTORS = 16


class JitNames:
    def __init__(self, header: Header, origin: Origin, survey: Survey) -> None:
        self._shift, self._survey = origin.shift, survey
        self.perf_maps = PerfMaps(origin, survey)
        self.jitdumps = Jitdumps(header, origin, survey)

    def names_of(
        self, pid: int, started_ns: int | None, addresses: list[int], since: int
    ) -> dict[int, str]:
        """Name sorted addresses that were sampled after the recording's time `since`."""
        survey, started = self._survey, max((started_ns or 0) - self._shift, 0)
        inherited = self._inherited(pid, started, addresses)
        # Samples from before an exec cannot be told from those after it.
        mapped_at = survey.jit_pids.get(pid, 0)
        names = {} if survey.lifetimes.has_exec(pid, started, mapped_at) else inherited.copy()
        span = since, survey.last_time
        names |= self.jitdumps.names_of(pid, started, addresses, span, inherited)
        names |= self.perf_maps.names_of(pid, started, addresses, since, inherited)
        return {address: os.fsdecode(name) for address, name in names.items() if name}

    def _inherited(self, pid: int, started: int, addresses: list[int]) -> dict[int, bytes]:
        """Return what the addresses held when the process was forked."""
        lifetimes = self._survey.lifetimes
        forks: list[tuple[int, int, int]] = []
        child, forked_at = pid, started
        while len(forks) < _MAX_ANCESTORS and (parent := lifetimes.parent_of(child, forked_at)):
            parent_started = lifetimes.start_of(parent, forked_at)
            forks.append((parent, parent_started, forked_at))
            if lifetimes.has_exec(parent, parent_started, forked_at):
                break
            child, forked_at = parent, parent_started
        has_own_map = bool(forks) and self.perf_maps.has_map(pid, started)
        names: dict[int, bytes] = {}
        for parent, parent_started, forked_at in reversed(forks):
            fork = parent, parent_started, addresses, forked_at
            names |= self.jitdumps.names_at_fork(*fork)
            names |= self.perf_maps.names_at_fork(*fork, names, has_own_map=has_own_map)
        return names
