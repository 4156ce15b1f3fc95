"""Gathers a profile's samples by function, and picks the functions that were asked for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from opanalysis.arranging.symbols import base_names, symbol_test
from opanalysis.profile import Profile
from opanalysis.progress import steps
from opanalysis.reports.annotation.counts import Counts
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Namer
from opcore.errors import OpctlError
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.symboltable import Symbol
from opcore.text import nearest

_FORTRAN_MAIN = "MAIN__"


@dataclass
class SampledFunction:
    """`symbol` is None where nothing bounds the code, as for JIT code. `at` is by ELF address."""

    name: str
    symbol: Symbol | None
    store: str
    image: Image
    namer: Namer
    # The end of the first time slice in which it ran.
    ran_by_ns: int
    total: Counts = field(default_factory=Counts)
    at: defaultdict[int, Counts] = field(default_factory=lambda: defaultdict(Counts))

    def answers_to(self, pattern: str) -> bool:
        """As for --symbol, or by its raw name."""
        passes = symbol_test(pattern, None)
        assert passes is not None
        return passes(self.name) or bool(self.symbol and self.symbol.name == pattern)


def sampled_functions(profile: Profile) -> list[SampledFunction]:
    found: dict[tuple[object, ...], SampledFunction] = {}
    for alike in steps(_alike(profile.series), "Naming samples"):
        store, image, event = alike[0].store, alike[0].image, alike[0].key.event
        namer = profile.symbolizer.namer_for(store, image)
        # Most addresses recur in every time slice, so they are added up before they are named.
        total, first_ends_ns = Histogram(), {}
        for series in sorted(alike, key=_end_ns, reverse=True):
            total.add(series.histogram, with_stacks=False)
            offsets = map(itemgetter(0), series.histogram.items())
            first_ends_ns.update(dict.fromkeys(offsets, _end_ns(series)))
        for offset, samples, events in total.items():
            jit_name, end_ns = alike[0].names.get(offset), first_ends_ns[offset]
            symbol = None if jit_name else namer.function(offset)
            key = (
                image.path,
                image.build,
                namer.checksums,
                symbol or jit_name or namer.symbol(offset),
            )
            if key not in found:
                name = jit_name or namer.symbol(offset)
                found[key] = SampledFunction(name, symbol, store, image, namer, end_ns)
            function = found[key]
            function.ran_by_ns = min(function.ran_by_ns, end_ns)
            function.total.count(event, samples, events)
            if symbol and (elf_address := namer.elf_address(offset)) is not None:
                function.at[elf_address].count(event, samples, events)
    return list(found.values())


def _alike(listed: list[Series]) -> list[list[Series]]:
    """In groups within which an offset has one name, and counts one event."""
    groups: dict[object, list[Series]] = defaultdict(list)
    for one in listed:
        groups[one.store, one.image, one.key.event, frozenset(one.names.items())].append(one)
    return list(groups.values())


def _end_ns(series: Series) -> int:
    return series.start_ns + series.duration_ns


def choose(
    functions: list[SampledFunction],
    patterns: Sequence[str],
    threshold: float,
    totals: Mapping[str, int],
) -> list[SampledFunction]:
    """The heaviest first. A pattern that matches nothing is an error, and so is an empty choice."""
    for pattern in patterns:
        if not any(function.answers_to(pattern) for function in functions):
            raise OpctlError(
                f"no function with samples matches {pattern!r}", hint=_advice(pattern, functions)
            )
    named = [f for f in functions if not patterns or any(map(f.answers_to, patterns))]
    named.sort(key=lambda function: (-function.total.weight(totals), function.name))
    chosen = [function for function in named if function.total.weight(totals) >= threshold]
    if named and not chosen:
        raise OpctlError(
            f"no function has {threshold:g}% of the samples",
            hint=f"lower --threshold: the largest has {named[0].total.weight(totals):.2f}%",
        )
    return chosen


def _advice(pattern: str, functions: list[SampledFunction]) -> str:
    if close := nearest(pattern, sorted({base_names(f.name)[1] for f in functions})):
        return close
    advice = "`opctl report -l` lists those that have some"
    if any(function.answers_to(_FORTRAN_MAIN) for function in functions):
        advice += f"; a Fortran main program is {_FORTRAN_MAIN}"
    if any(not (function.symbol and function.symbol.name) for function in functions):
        advice += "; to name stripped code, give --debug-file"
    return advice
