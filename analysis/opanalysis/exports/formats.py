"""The formats of `opctl export`. Each is a module here, with `write(profile, file, options)`."""

import importlib
from typing import BinaryIO, NamedTuple

from opanalysis.dataset import Dataset
from opanalysis.exports.options import Options
from opanalysis.reports.diff.comparison import made_comparable
from opcore.errors import OpctlError, UsageError
from opcore.text import nearest


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    is_text: bool = False
    takes_baseline: bool = False

    def write(self, profile: Dataset, file: BinaryIO, options: Options) -> None:
        """Write the export. What it lacks is added to the profile's warnings."""
        for name, side in (("the profile", profile), (options.baseline_name, options.baseline)):
            if side and not side.series:
                raise OpctlError(
                    f"{name} has no samples: {side.why_empty}",
                    hint="`opctl sessions` lists what is stored, and when it was taken",
                )
        if options.baseline:
            (_, baseline), (_, profile) = made_comparable(
                (options.baseline_name, options.baseline),
                (options.name, profile),
                ["inlined" if options.inline else "symbol"],
                callers=True,
            )
            options = options._replace(baseline=baseline)
        importlib.import_module(f"opanalysis.exports.{self.name}").write(profile, file, options)


FORMATS = {
    one.name: one
    for one in (
        Format("html", (".html", ".htm"), is_text=True, takes_baseline=True),
        Format("pprof", (".pb.gz", ".pprof", ".pprof.gz")),
        Format("folded", (".folded", ".collapsed"), is_text=True, takes_baseline=True),
        Format("gmon", ("gmon.out", ".gmon")),
        Format("parquet", (".parquet",)),
    )
}


def choose_format(name: str | None, output: str) -> Format:
    """Return the format that is named, or else the one that the output's name implies."""
    choices = f"give --format one of {', '.join(FORMATS)}"
    if name is None:
        for one in FORMATS.values():
            if output.lower().endswith(one.endings):
                return one
        place = "standard output" if output == "-" else output
        raise UsageError(f"cannot tell which format to write to {place}", hint=choices)
    if name not in FORMATS:
        raise UsageError(f"there is no format {name!r}", nearest(name, list(FORMATS)) or choices)
    return FORMATS[name]
