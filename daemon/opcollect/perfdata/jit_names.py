"""Names a process's generated code from its own files, and from those of its ancestors."""

import os
from collections import ChainMap
from collections.abc import Mapping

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
        self,
        pid: int,
        started_ns: int | None,
        addresses: list[int],
        slices: list[tuple[int, int]],
        since: int,
    ) -> list[Mapping[int, str]]:
        """Name sorted addresses that were sampled after the recording's time `since`.

        Return the names in each of the sorted `slices`, which are a start in UTC and a length.
        """
        survey, started = self._survey, max((started_ns or 0) - self._shift, 0)
        inherited = self._inherited(pid, started, addresses)
        # Samples from before an exec cannot be told from those after it.
        mapped_at = survey.jit_pids.get(pid, 0)
        names = {} if survey.lifetimes.has_exec(pid, started, mapped_at) else inherited.copy()
        spans = [(start - self._shift, start - self._shift + length) for start, length in slices]
        dumped, by_slice = self.jitdumps.names_of(pid, started, addresses, spans, inherited)
        names |= dumped | self.perf_maps.names_of(pid, started, addresses, since, inherited)
        common = _decoded(names)
        return [ChainMap(_decoded(own), common) if own else common for own in by_slice]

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


def _decoded(names: dict[int, bytes]) -> dict[int, str]:
    return {address: os.fsdecode(name) for address, name in names.items() if name}
