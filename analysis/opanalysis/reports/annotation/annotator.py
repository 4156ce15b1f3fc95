"""Decides what can be shown of each chosen function, and says what is missing for the rest."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opanalysis.profile import Profile
from opanalysis.progress import steps
from opanalysis.reports.annotation import lacks
from opanalysis.reports.annotation.assembly import describe_assembly
from opanalysis.reports.annotation.choosing import SampledFunction, choose, sampled_functions
from opanalysis.reports.annotation.disassembly import MACHINES
from opanalysis.reports.annotation.source import describe_source, listings_of
from opanalysis.reports.annotation.sourcefiles import SourceFiles, check_directories
from opanalysis.warning_list import Warnings
from opcore.errors import OpctlError

DEFAULT_THRESHOLD = 1.0
DEFAULT_CONTEXT = 5

_HEADER_KEYS = (
    "stores",
    "total",
    "events",
    "span",
    "accounting",
    "accounting_scope",
    "why_empty",
    "owner",
)


@dataclass(frozen=True)
class Request:
    """Each field is the option of the same name. Without `source` or `assembly`, what there is.

    `limit` keeps only that many of the heaviest functions.
    """

    symbols: Sequence[str] = ()
    threshold: float | None = None
    source: bool = False
    assembly: bool = False
    context: int = DEFAULT_CONTEXT
    source_dir: Sequence[str] = ()
    root: str | None = None
    limit: int | None = None


def annotate(profile: Profile, request: Request) -> dict[str, Any]:
    """What `opctl annotate --json` prints. Fails if there are samples but none can be shown."""
    report = profile.report("event")
    totals = {event["name"]: event["events"] for event in report["events"]}
    threshold = request.threshold
    if threshold is None:
        threshold = 0 if request.symbols else DEFAULT_THRESHOLD
    check_directories(request.source_dir)
    functions = sampled_functions(profile)
    chosen = choose(functions, request.symbols, threshold, totals) if functions else []
    chosen = chosen[: request.limit]
    annotator = _Annotator(profile, request, totals, chosen)
    described = [annotator.describe(function) for function in steps(chosen, "Annotating")]
    if chosen and not any(function["source"] or function["assembly"] for function in described):
        first = dict.fromkeys(lack for lack in annotator.lacks if lack.path == chosen[0].image.path)
        raise OpctlError(
            "; ".join(lack.cause for lack in first),
            hint="; or ".join(dict.fromkeys(lack.cure for lack in first)),
        )
    # Who asks for certain functions need not hear of the other images.
    others = {f.image.path for f in functions if request.symbols} - {f.image.path for f in chosen}
    openings = tuple(f"{path} " for path in others)
    told = [warning for warning in profile.warnings if not warning.startswith(openings)]
    untold = [
        f"{lack.cause}; {lack.cure}"
        for lack in annotator.lacks
        if lack.cause not in profile.warnings
    ]
    return {
        **{key: report[key] for key in _HEADER_KEYS if key in report},
        "warnings": list(Warnings([*told, *untold, *annotator.warnings])),
        "functions": described,
    }


class _Annotator:
    """`lacks` explains each view that was wanted and could not be had."""

    def __init__(
        self,
        profile: Profile,
        request: Request,
        totals: Mapping[str, int],
        chosen: list[SampledFunction],
    ) -> None:
        self.lacks: list[lacks.Lack] = []
        self.warnings: list[str] = []
        self._profile = profile
        self._request = request
        self._totals = totals
        # Two builds may have been compiled from two versions of one file.
        self._sources = {
            image: SourceFiles(
                profile.symbolizer, request.source_dir, request.root, self.warnings.append
            )
            for image in {function.image for function in chosen}
        }
        for function in chosen:
            for elf_address in itertools.islice(function.at, 1):
                self._sources[function.image].add_code(function.store, function.image, elf_address)

    def describe(self, function: SampledFunction) -> dict[str, Any]:
        symbol, path = function.symbol, function.image.path
        described = {
            "image": path,
            "build": function.image.build,
            "symbol": function.name,
            "address": symbol and f"{symbol.start:#x}",
            "size": symbol and symbol.end - symbol.start,
            **function.total.describe(self._totals),
            "source": None,
            "assembly": None,
        }
        if not symbol:
            self.lacks.append(lacks.no_bounds(path, self._profile.warnings))
            return described
        request, machine = self._request, function.namer.machine
        wants_source = request.source or not request.assembly
        listings = listings_of(function) if wants_source else []
        open_source = None
        if listings:
            sources = self._sources[function.image]
            open_source = functools.partial(sources.open, built_by_ns=function.ran_by_ns)
            described["source"] = describe_source(
                listings, request.context, open_source, self._totals
            )
        elif wants_source:
            self.lacks.append(lacks.no_lines(path, self._profile.warnings))
        if request.assembly or not (request.source or listings):
            if not (code := function.namer.code(symbol)):
                self.lacks.append(lacks.no_code(path))
            elif machine not in MACHINES:
                self.lacks.append(lacks.no_decoder(path, machine))
            else:
                binary = self._profile.symbolizer.files_for(function.store, function.image).binary
                described["assembly"] = describe_assembly(
                    function, code, binary, open_source, self._totals
                )
        return described
