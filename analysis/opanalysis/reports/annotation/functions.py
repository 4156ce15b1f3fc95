"""Gathers a profile's samples by function, and picks the functions that were asked for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opanalysis.aggregate import Detail, FrameTable, SymbolFilter, base_names
from opanalysis.dataset import Dataset
from opanalysis.progress import steps
from opanalysis.reports.annotation.counts import Counts
from opanalysis.series import Series
from opanalysis.symbols.namer import Namer
from opcore.errors import OpctlError
from opcore.model.images import Image
from opcore.symboltable import Symbol
from opcore.text import nearest

_FORTRAN_MAIN = "MAIN__"


@dataclass
class SampledFunction:
    """A function with its samples, which `at` has by ELF address.

    `symbol` is None where nothing bounds the code, as for JIT code. `inlined` is not empty if only
    the samples of those functions, which are inlined into this one, were asked for.
    """

    name: str
    symbol: Symbol | None
    store: str
    image: Image
    namer: Namer
    inlined: set[str] = field(default_factory=set)
    total: Counts = field(default_factory=Counts)
    at: defaultdict[int, Counts] = field(default_factory=lambda: defaultdict(Counts))

    def ran_by_ns(self, profile: Dataset) -> int:
        """Return the end of the first time slice in which it ran."""
        of_build = (one for one in profile.series if one.image[:2] == self.image[:2])
        for series in sorted(of_build, key=_end_ns):
            addresses = (self.namer.elf_address(row[0]) for row in series.histogram.items())
            if any(address in self.at for address in addresses):
                break
        return _end_ns(series)


def _end_ns(series: Series) -> int:
    return series.start_ns + series.duration_ns


def choose(
    profile: Dataset, patterns: Sequence[str], threshold: float, totals: Mapping[str, int]
) -> list[SampledFunction]:
    """Return the heaviest first. It is an error if a pattern or the threshold leaves none."""
    table = FrameTable(
        profile, Detail.FUNCTION | Detail.ADDRESS, symbol_filter=SymbolFilter(patterns)
    )
    named = _sampled_functions(table)
    for pattern in patterns if profile.total else ():
        if not table.matching(SymbolFilter(pattern), range(len(table.frames))):
            raise OpctlError(
                f"no function with samples matches {pattern!r}", hint=_advice(pattern, table)
            )
    named.sort(key=lambda function: (-function.total.weight(totals), function.name))
    chosen = [function for function in named if function.total.weight(totals) >= threshold]
    if named and not chosen:
        raise OpctlError(
            f"no function has {threshold:g}% of the samples",
            hint=f"lower --threshold: the largest has {named[0].total.weight(totals):.2f}%",
        )
    return chosen


def _sampled_functions(table: FrameTable) -> list[SampledFunction]:
    groups: dict[tuple[Image, str], list[Series]] = defaultdict(list)
    for one in table.dataset.series:
        groups[one.image, one.key.event].append(one)
    found: dict[tuple[object, ...], SampledFunction] = {}
    for (_, event), alike in steps(groups.items(), "Naming samples"):
        for number, samples, events in table.sums(alike):
            chain = table.chains[number]
            passing = [table.frames[n] for n in chain if table.frames[n].passes_filter]
            if not passing:
                continue
            frame, (store, image, own, _) = table.frames[chain[0]], table.origins[chain[0]]
            key = frame.image, frame.build, frame.checksums, own.symbol or own.name
            if key not in found:
                namer = table.dataset.symbolizer.namer_for(store, image)
                found[key] = SampledFunction(frame.function, own.symbol, store, image, namer)
            function = found[key]
            function.total.count(event, samples, events)
            if passing[0].inlined:
                function.inlined.add(passing[0].function)
            if own.symbol:
                function.at[frame.address].count(event, samples, events)
    return list(found.values())


def _advice(pattern: str, table: FrameTable) -> str:
    functions = {origin.function for origin in table.origins}
    called = (o.function for f, o in zip(table.frames, table.origins, strict=True) if not f.inlined)
    is_stripped = any(not (one.symbol and one.symbol.name) for one in called)
    if close := nearest(pattern, sorted({base_names(one.name)[1] for one in functions})):
        return close
    advice = "`opctl report -l` lists those that have some"
    if any(one.name == _FORTRAN_MAIN for one in functions):
        advice += f"; a Fortran main program is {_FORTRAN_MAIN}"
    if is_stripped:
        advice += "; to name stripped code, give --debug-file"
    return advice
