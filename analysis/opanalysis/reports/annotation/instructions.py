"""A function's instructions as plain text, for a caller that lays them out itself."""

from collections.abc import Iterable, Sequence

from opanalysis.aggregate import Origin
from opanalysis.dataset import Dataset
from opanalysis.reports.annotation import problems
from opanalysis.reports.annotation.assembly import describe_assembly
from opanalysis.reports.annotation.counts import Counts
from opanalysis.reports.annotation.disassembly import MACHINES
from opanalysis.reports.annotation.functions import SampledFunction
from opanalysis.reports.annotation.objdump import instructions_from_objdump
from opanalysis.reports.annotation.sourcefiles import SourceFile, SourceFiles

__all__ = ["SourceFile", "SourceFiles", "instructions_of"]


def instructions_of(
    profile: Dataset, origin: Origin, sampled: Iterable[int], objdump: Sequence[str] = ()
) -> list[tuple[int, str]]:
    """Return the ELF address and the text of each instruction, or none with a warning.

    `sampled` has the ELF addresses of the samples. With options for `objdump`, that is used.
    """
    store, image, function, namer = origin
    binary = profile.symbolizer.files_for(store, image).binary
    if not (namer and (symbol := function.symbol)):
        problem = problems.no_bounds(image.path, profile.warnings)
    elif objdump and binary and image.kind.is_file:
        return instructions_from_objdump(binary, symbol, objdump)
    elif not (code := namer.code(symbol)):
        problem = problems.no_code(image.path)
    elif namer.machine not in MACHINES:
        problem = problems.no_decoder(image.path, namer.machine)
    else:
        whole = SampledFunction(function.name, symbol, store, image, namer)
        whole.at.update((address, Counts()) for address in sampled)
        return [
            (int(row["address"], 16), row["text"] + f" <{row['target']}>" * bool(row["target"]))
            for row in describe_assembly(whole, code, binary, None, {})
        ]
    if problem.cause not in profile.warnings:
        profile.warnings.append(f"{problem.cause}; {problem.cure}")
    return []
