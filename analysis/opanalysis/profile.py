"""The public face of this package: `load`, `Profile`, and the types that reading takes."""

from collections.abc import Iterable

from opanalysis.aggregate import Globs, SymbolFilter
from opanalysis.dataset import Dataset, search_logs
from opanalysis.dimensions import parse_dimensions, require_recorded
from opanalysis.load.defaults import sources_for
from opanalysis.load.selection import Selection, Words, words_of
from opanalysis.load.sources import Source, find_sources
from opanalysis.loading import read_dataset
from opanalysis.paths import Path, Paths
from opanalysis.reports.calls import calls_report
from opanalysis.reports.flat import FlatReport
from opanalysis.reports.imbalance import imbalance_report
from opanalysis.reports.rows import Report, Row
from opanalysis.reports.tree import Shape, tree_report
from opanalysis.reports.view import View
from opanalysis.series import Series
from opanalysis.stacks import has_arcs, has_stacks, referenced_images
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import Time
from opanalysis.warning_list import Warnings, uncollapsed, without_images

__all__ = [
    "Dataset",
    "Profile",
    "Search",
    "Selection",
    "Series",
    "Source",
    "Symbolizer",
    "Warnings",
    "find_sources",
    "has_arcs",
    "has_stacks",
    "load",
    "read_dataset",
    "referenced_images",
    "require_recorded",
    "search_logs",
    "uncollapsed",
    "without_images",
]


class Profile(Dataset):
    """Selected samples. Get one from `opctl.load`; docs/reference/python.md says what is public.

    `warnings` grows as images are named.
    """

    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))

    def rows(
        self,
        by: str | Iterable[str] = "image",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        inclusive: bool | None = None,
    ) -> list[Row]:
        """Return a row for each combination of the dimensions and each event, by time and size.

        Where there are stacks, rows have their inclusive cost too. `inclusive=True` insists on
        that and orders by it, and False leaves it out.
        """
        return FlatReport(self, by, SymbolFilter(symbol, exclude_symbol), inclusive).rows

    def report(
        self,
        by: str | Iterable[str] = "image",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        inclusive: bool | None = None,
        view: View | None = None,
    ) -> Report:
        """Return the rows with their context, as `opctl report --json` prints them."""
        return FlatReport(self, by, SymbolFilter(symbol, exclude_symbol), inclusive).describe(view)

    def tree(
        self,
        by: str | Iterable[str] = "symbol",
        *,
        bottom_up: bool = False,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        threshold: float | None = 0,
        depth: int | None = None,
        limit: int | None = None,
        inline: bool = True,
        keep_recursion: bool = False,
    ) -> Report:
        """Return the call tree in depth-first order, as `opctl report --tree --json` prints it."""
        shape = Shape(
            bottom_up, symbol, exclude_symbol, threshold, depth, limit, inline, keep_recursion
        )
        report = tree_report(self, by, shape)
        return report | {"rows": list(report["rows"])}

    def calls(
        self, symbol: Globs, *, threshold: float = 0, limit: int | None = None, inline: bool = True
    ) -> Report:
        """Return functions with their callers and callees, as `opctl report --calls --json`."""
        return calls_report(self, symbol, threshold=threshold, limit=limit, inline=inline)

    def summary(self) -> Report:
        """Return the verdict on the one job or recording, as `opctl summary --json` prints it."""
        from opanalysis.summary.report import summarise  # Other reports start sooner without it.

        return summarise(self)

    def imbalance(
        self,
        across: str | None = None,
        by: str | Iterable[str] = "image,symbol",
        *,
        symbol: Globs = None,
        exclude_symbol: Globs = None,
        inclusive: bool = False,
    ) -> Report:
        """Return each row's spread over hosts, ranks or threads, as `report --imbalance --json`.

        `inclusive=True` compares the cost with all callees, which needs stacks.
        """
        passes = SymbolFilter(symbol, exclude_symbol)
        return imbalance_report(self, across, by, passes, inclusive=inclusive)


def load(
    session_dir: Paths = None,
    *,
    archive: Paths = None,
    session: Words = None,
    image: Paths = None,
    app: Paths = None,
    through: Paths = None,
    event: Words = None,
    since: Time = None,
    until: Time = None,
    at: Time = None,
    user: Words = None,
    host: Words = None,
    job: Words = None,
    cluster: str | None = None,
    pid: Words = None,
    cpu: Words = None,
    rank: Words = None,
    thread: Words = None,
    native: bool = False,
    image_path: Paths = None,
    debug_file: Paths = None,
    debug_dir: Paths = None,
    root: Path | None = None,
    vmlinux: Path | None = None,
    guest_kallsyms: Paths = None,
    scheduler: str | None = None,
    by: str | Iterable[str] | None = None,
) -> Profile:
    """Read stored samples. Each keyword takes what the option of the same name does.

    With `by`, only these dimensions can be asked for, and the rest is added up as it is read.
    """
    selection = Selection.of(
        image=image,
        app=app,
        through=through,
        event=event,
        since=since,
        until=until,
        at=at,
        user=user,
        host=host,
        job=job,
        cluster=cluster,
        pid=pid,
        cpu=cpu,
        rank=rank,
        thread=thread,
        native=native,
    )
    warnings = Warnings()
    search = Search.of(image_path, debug_file, debug_dir, root, vmlinux, guest_kallsyms)
    symbolizer = Symbolizer(search, warnings)
    sources = sources_for(session_dir, archive, words_of(session), selection)
    names = None if by is None else parse_dimensions(by)
    profile = Profile(
        read_dataset(
            sources,
            words_of(session),
            selection,
            symbolizer,
            warnings,
            by=names,
            scheduler=scheduler,
        )
    )
    profile.check_explicit_files()
    return profile
