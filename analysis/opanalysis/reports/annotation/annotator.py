"""Decides what can be shown of each chosen function, and says what is missing for the rest."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.progress import steps
from opanalysis.reports.annotation import problems, python_source
from opanalysis.reports.annotation.assembly import describe_assembly
from opanalysis.reports.annotation.disassembly import MACHINES
from opanalysis.reports.annotation.functions import SampledFunction, choose
from opanalysis.reports.annotation.source import describe_source, listings_of
from opanalysis.reports.annotation.sourcefiles import SourceFile, SourceFiles, check_directories
from opanalysis.stacks import has_stacks, referenced_images
from opanalysis.warning_list import Warnings
from opcore.errors import OpctlError
from opcore.model.images import Image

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
class AnnotateOptions:
    """The options of `annotate`. Without `source` or `assembly`, it shows whichever there is.

    `limit` keeps only that many of the heaviest functions. `calls` adds the inclusive cost where
    there are stacks. `addresses` gives each line of source those of its samples.
    """

    symbols: Sequence[str] = ()
    threshold: float | None = None
    source: bool = False
    assembly: bool = False
    context: int = DEFAULT_CONTEXT
    source_dir: Sequence[str] = ()
    root: str | None = None
    limit: int | None = None
    calls: bool = True
    addresses: bool = False


def annotate(profile: Dataset, options: AnnotateOptions) -> dict[str, Any]:
    """Return what `opctl annotate --json` prints. Fail if no sample can be shown."""
    report: dict[str, Any] = profile.context() | {"why_empty": profile.why_empty}
    totals = {event["name"]: event["events"] for event in report["events"]}
    threshold = options.threshold
    if threshold is None:
        threshold = 0 if options.symbols else DEFAULT_THRESHOLD
    check_directories(options.source_dir)
    calls = options.calls and has_stacks(profile.series)
    chosen = choose(profile, options.symbols, threshold, totals, calls=calls)[: options.limit]
    annotator = _Annotator(profile, options, totals, chosen)
    described = [annotator.describe(function) for function in steps(chosen, "Annotating")]
    if chosen and not any(function["source"] or function["assembly"] for function in described):
        first = dict.fromkeys(
            problem for problem in annotator.problems if problem.path == chosen[0].image.path
        )
        raise OpctlError(
            "; ".join(problem.cause for problem in first),
            hint="; or ".join(dict.fromkeys(problem.cure for problem in first)),
        )
    # A user who asks for certain functions needs no warnings about the other images.
    others = {one.image.path for one in profile.series if options.symbols}
    if calls:  # Nor does anyone need them about images that only call.
        sampled = {one.image.path for one in profile.series}
        others |= {image.path for _, image in referenced_images(profile.series)} - sampled
    others -= {function.image.path for function in chosen}
    openings = tuple(f"{path} " for path in others)
    told = [warning for warning in profile.warnings if not warning.startswith(openings)]
    untold = [
        f"{problem.cause}; {problem.cure}"
        for problem in annotator.problems
        if problem.cause not in profile.warnings
    ]
    return {
        **{key: report[key] for key in _HEADER_KEYS if key in report},
        "warnings": list(Warnings([*told, *untold, *annotator.warnings])),
        "functions": described,
    }


class _Annotator:
    """Describes functions. `problems` explains each view that was wanted and cannot be shown."""

    def __init__(
        self,
        profile: Dataset,
        options: AnnotateOptions,
        totals: Mapping[str, int],
        chosen: list[SampledFunction],
    ) -> None:
        self.problems: list[problems.Problem] = []
        self.warnings: list[str] = []
        self._profile = profile
        self._options = options
        self._totals = totals
        self._python_files: dict[Image, SourceFile | None] = {}
        # Two builds may have been compiled from two versions of one file.
        self._sources = {
            image: SourceFiles(
                profile.symbolizer, options.source_dir, options.root, self.warnings.append
            )
            for image in {function.image for function in chosen}
        }
        for function in chosen:
            for elf_address in function.addresses[:1] if function.namer else ():
                self._sources[function.image].add_code(function.store, function.image, elf_address)

    def describe(self, function: SampledFunction) -> dict[str, Any]:
        symbol, path, inclusive = function.symbol, function.image.path, function.inclusive
        described = {
            "image": path,
            "build": function.image.build,
            "symbol": function.name,
            **({"only_inlined": sorted(function.inlined)} if function.inlined else {}),
            "address": symbol and f"{symbol.start:#x}",
            "size": symbol and symbol.end - symbol.start,
            **function.total.describe(self._totals),
            **(inclusive.total.describe(self._totals, "inclusive_") if inclusive else {}),
            "source": None,
            "assembly": None,
        }
        if not function.namer:
            return described | {"source": self._python_source(function)}
        if not symbol:
            self.problems.append(problems.no_bounds(path, self._profile.warnings))
            return described
        options, machine = self._options, function.namer.machine
        wants_source = options.source or not options.assembly
        listings = listings_of(function) if wants_source else []
        open_source = None
        if listings:
            sources = self._sources[function.image]
            open_source = functools.partial(
                sources.open, built_by_ns=function.ran_by_ns(self._profile)
            )
            described["source"] = describe_source(
                listings, inclusive, options.context, open_source, self._totals, options.addresses
            )
        elif wants_source:
            self.problems.append(problems.no_lines(path, self._profile.warnings))
        if options.assembly or not (options.source or listings):
            if not (code := function.namer.code(symbol)):
                self.problems.append(problems.no_code(path))
            elif machine not in MACHINES:
                self.problems.append(problems.no_decoder(path, machine))
            else:
                binary = self._profile.symbolizer.files_for(function.store, function.image).binary
                described["assembly"] = describe_assembly(
                    function, code, binary, open_source, self._totals
                )
        return described

    def _python_source(self, function: SampledFunction) -> list[dict[str, Any]] | None:
        options, image = self._options, function.image
        if options.assembly and not options.source:
            self.problems.append(problems.no_instructions(image.path))
            return None
        if image not in self._python_files:
            file = python_source.find_source(
                image,
                self._profile.symbolizer,
                options.source_dir,
                options.root,
                self.warnings.append,
            )
            self._python_files[image] = file and python_source.as_python_reads(file)
        file = self._python_files[image]
        if file and not all(python_source.is_defined_in(file, one) for one in function.python):
            self.warnings.append(
                f"{function.name} is not where it claims to be in {image.path}, so that is not "
                "shown; the code was generated, or came from a .pyc of another version"
            )
            file = None
        return describe_source(
            [python_source.listing_of(function)],
            function.inclusive,
            options.context,
            lambda _path, _last_line: file,
            self._totals,
            options.addresses,
        )
