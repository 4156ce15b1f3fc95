"""Decides under which callers each region is shown on the worker threads."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial, reduce
from itertools import zip_longest

from opanalysis.aggregate.openmp.chains import Caller, Callers, as_callers, shared
from opanalysis.aggregate.openmp.entries import Crossings, Entries, Entry
from opanalysis.aggregate.openmp.holders import ends_several_regions, missing_holder, named_holder
from opanalysis.aggregate.openmp.runtime import Symbols, is_outlined
from opanalysis.python_frames import PythonView
from opanalysis.series import Series
from opanalysis.stacks import is_openmp_runtime, process_of, referenced_images
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.frames import Frame
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import WHOLE, Stacks

# With fewer samples of the thread that entered a region, a second chain could well be missed.
MIN_SAMPLES = 10
# A truncated stack may hide another chain. It is passed over if it agrees with the whole ones, and
# all such stacks are no more than this share, which sampling could as well have missed.
_NEGLIGIBLE_SHARE = 0.01
_MAX_NESTING = 32


class Regions:
    """The OpenMP regions of a profile, from those of its series that pass through a runtime."""

    def __init__(self, series: list[Series], symbolizer: Symbolizer, *, is_native: bool) -> None:
        self.stores = {image: store for store, image in reversed(referenced_images(series))}
        self._symbols = Symbols(symbolizer, self.stores)
        by_process: dict[Hashable, Histogram] = defaultdict(Histogram)
        for one in series:
            by_process[process_of(one)].add(one.histogram)
        python = PythonView(symbolizer, self.stores, is_native=is_native)
        entries = {
            key: Entries(python.shown(total.stacks or Stacks()), self._symbols)
            for key, total in by_process.items()
        }
        # Which function a site calls is a fact of the binary, so all processes tell it together.
        forked: dict[Frame, dict[Hashable, Frame]] = defaultdict(dict)
        for own in entries.values():
            for site, bodies in own.forked.items():
                forked[site] |= bodies
        self._holders = {
            site: holder
            for site, bodies in forked.items()
            if (holder := missing_holder(self._symbols, site, bodies.values()))
        }
        named: dict[Hashable, Caller | None] = {}
        ambiguous: dict[Hashable, bool] = {}
        self._callers = {
            key: _Process(own, self._symbols, self._holders, named, ambiguous).of_workers()
            for key, own in entries.items()
        }
        self.samples_of_unknown_callers = sum(
            entries[key].worker_samples[region]
            for key, own in self._callers.items()
            for region, callers in own.items()
            if not callers.is_whole
        )

    def frames(self) -> set[Frame]:
        """Return the frames that stacks may gain, which need names like all others."""
        chains = (one.chain for own in self._callers.values() for one in own.values())
        callers = set(self._holders.values()).union(*chains)
        return {(caller.code, offset) for caller in callers for offset in caller.offsets}

    def changes(self, process: Hashable, stacks: Stacks) -> Iterator[tuple[int, Callers | Caller]]:
        """Yield nodes with the callers that replace theirs, or with one to be put before them."""
        binaries = {code for code in stacks.table if isinstance(code, Image)}
        if process not in self._callers or not self.stores.keys() >= binaries:
            return  # A store that is still written may have grown between two readings.
        found, callers = Crossings(stacks, self._symbols), self._callers[process]
        for node, call, body in found.bodies():
            if found.is_worker(call) and (known := callers.get(self._symbols.function(body))):
                yield node, known
        for node, site, _ in found.calls() if self._holders else ():
            if site in self._holders and not found.is_worker(node):
                yield node, self._holders[site]


class _Process:
    """Works out the callers that all entries of a region share. The last two are caches."""

    def __init__(
        self,
        entries: Entries,
        symbols: Symbols,
        holders: dict[Frame, Caller],
        named: dict[Hashable, Caller | None],
        ambiguous: dict[Hashable, bool],
    ) -> None:
        self._entries, self._symbols = entries, symbols
        self._holders, self._named, self._ambiguous = holders, named, ambiguous
        self._shared = partial(shared, function_of=symbols.function)
        self._known: dict[Hashable, Callers | None] = {}
        self._depth = 0

    def of_workers(self) -> dict[Hashable, Callers]:
        return {region: self._above(region) for region in self._entries.on_workers}

    def _above(self, region: Hashable) -> Callers:
        """Return all that goes above a region's own frame, the runtime's frames included."""
        if region not in self._entries.on_workers:
            return Callers()  # A signal handler, say, interrupted the runtime.
        runtime, body = self._entries.on_workers[region]
        callers = self._entered_by(region)
        if callers and callers.chain:
            if seen := self._entries.runtime.get(region):
                runtime = seen.most_common(1)[0][0]
            return callers.then(as_callers(runtime))
        if region not in self._named:
            self._named[region] = named_holder(self._symbols, body)
        return Callers().then([*filter(None, [self._named[region]]), *as_callers(runtime)])

    def _entered_by(self, region: Hashable) -> Callers | None:
        """Return the callers up to the runtime, or None if no stack tells."""
        if region not in self._known:
            # A region that is entered from within itself finds nothing known of its callers.
            self._known[region] = None
            if self._depth < _MAX_NESTING:
                self._depth += 1
                self._known[region] = self._work_out(region)
                self._depth -= 1
        return self._known[region]

    def _work_out(self, region: Hashable) -> Callers | None:
        entries: Counter[Entry] = Counter()
        for site in self._entries.sites.get(region, ()):
            entries.update(self._entries.by_site[site])
        chains = list(filter(None, map(self._entered_by, self._entries.within.get(region, ()))))
        if entries:
            callers = self._common_to(entries)
            # The runtime also seems to call any function to which a region jumps at its end.
            body = self._entries.on_workers.get(region)
            if body and self._is_ambiguous(region, body[1]):
                callers = Callers()
            elif entries.total() < MIN_SAMPLES:
                is_region = body and is_outlined(self._symbols.name(body[1]))
                callers = Callers(callers.chain[-1:] if is_region else ())
            chains.append(callers)
        return reduce(self._shared, chains) if chains else None

    def _is_ambiguous(self, region: Hashable, body: Frame) -> bool:
        if region not in self._ambiguous:
            sites = self._entries.sites[region]
            self._ambiguous[region] = ends_several_regions(self._symbols, body, sites)
        return self._ambiguous[region]

    def _common_to(self, entries: Counter[Entry]) -> Callers:
        truncated = sum(samples for entry, samples in entries.items() if entry.root != WHOLE)
        is_negligible = truncated <= _NEGLIGIBLE_SHARE * entries.total()
        first, *others = sorted(entries, key=lambda entry: entry.root != WHOLE)
        callers = self._chain(first)
        for entry in others:
            part = self._chain(entry, len(callers.chain) + 1)
            common = self._shared(callers, part)
            if is_negligible and entry.root != WHOLE and len(common.chain) == len(part.chain):
                outer = callers.chain[: -len(common.chain)]
                common = Callers(outer + common.chain, callers.is_whole)
            callers = common
        return callers

    def _chain(self, entry: Entry, limit: int = -1) -> Callers:
        """Return an entry's callers. Those beyond the `limit` innermost may be left out."""
        frames = self._entries.frames(entry.first, entry.call, limit)
        chain: list[Caller] = []
        for frame, callee in zip_longest(frames, frames[1:]):
            chain += as_callers([frame])
            if frame in self._holders and (callee is None or is_openmp_runtime(callee[0])):
                chain.append(self._holders[frame])
        if len(frames) == limit:
            return Callers(tuple(chain))
        if entry.outer is not None:
            return self._above(entry.outer).then(chain)
        return Callers(tuple(chain), entry.root == WHOLE)
