"""The annotated source that a page carries."""

from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.options import Options
from opanalysis.reports.annotation.annotator import AnnotateOptions, annotate
from opanalysis.symbols.demangle import shorten
from opcore.errors import OpctlError, UsageError

MOST_FUNCTIONS = 30
_LONGEST_LINE = 400


def annotated_source(profile: Dataset, options: Options, functions: Functions) -> dict[str, Any]:
    """Return the listings, with notes on what is missing. That is too usual for a warning."""
    if not options.source:
        return {"functions": [], "notes": ["this page was exported with --no-source"]}
    request = AnnotateOptions(
        threshold=0,
        limit=MOST_FUNCTIONS,
        source=True,
        calls=False,
        source_dir=options.source_dir,
        root=options.root,
    )
    told = list(profile.warnings)
    try:
        annotation = annotate(profile, request)
    except UsageError:
        raise
    except OpctlError as error:
        return {"functions": [], "notes": ["; ".join(filter(None, (error.message, error.hint)))]}
    finally:
        profile.warnings[:] = told
    return {
        "functions": [
            {
                "function": number,
                "counts": one["counts"],
                "listings": [_listing(listing, one, functions) for listing in one["source"]],
            }
            for one in annotation["functions"]
            if one["source"]
            and (number := functions.find(one["symbol"], one["image"], one["build"])) is not None
        ],
        "notes": [note for note in annotation["warnings"] if note not in told],
    }


def _listing(listing: dict[str, Any], owner: dict[str, Any], functions: Functions) -> object:
    return {
        "function": functions.find(listing["function"], owner["image"], owner["build"]),
        "name": shorten(listing["function"]),
        "file": listing["file"],
        "inlined": listing["inlined"],
        "counts": listing["counts"],
        "lines": [
            {"line": line["line"], "text": _fitted(line["text"]), "counts": line["counts"]}
            for line in listing["lines"]
        ],
    }


def _fitted(text: str | None) -> str | None:
    if text is None:
        return None
    text = text.expandtabs()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"
