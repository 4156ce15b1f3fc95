"""Names stored offsets and sums samples. Every report, export and live view counts through this."""

from opanalysis.aggregate.aggregation import Aggregation, Sums, Values
from opanalysis.aggregate.call_tree import NO_PARENT, CallTree, End
from opanalysis.aggregate.frame_table import FrameTable, Origin
from opanalysis.aggregate.namesakes import is_folded
from opanalysis.aggregate.openmp import shown_images, warnings_on_workers
from opanalysis.aggregate.symbol_filter import Globs, SymbolFilter, base_names
from opanalysis.frames import PLACEHOLDERS, TRUNCATED_FRAME, Detail, Frame
from opanalysis.symbols.demangle import shorten
from opanalysis.symbols.function import Function
from opanalysis.symbols.source import SourceLocation

__all__ = [
    "NO_PARENT",
    "PLACEHOLDERS",
    "TRUNCATED_FRAME",
    "Aggregation",
    "CallTree",
    "Detail",
    "End",
    "Frame",
    "FrameTable",
    "Function",
    "Globs",
    "Origin",
    "SourceLocation",
    "Sums",
    "SymbolFilter",
    "Values",
    "base_names",
    "is_folded",
    "shorten",
    "shown_images",
    "warnings_on_workers",
]
