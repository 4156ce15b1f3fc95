"""What `opctl summary` says, with the place on the page to which each finding leads."""

from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.locations import Locations
from opanalysis.render.quantities import format_core_time
from opanalysis.render.summary import headline, resources, without_command
from opanalysis.stacks import passes_openmp
from opanalysis.summary.findings import percent
from opanalysis.summary.report import summarise
from opcore.errors import OpctlError


def verdict_on(profile: Dataset, functions: Functions, locations: Locations) -> dict[str, Any]:
    """Return the verdict on a job or a recording, or else only `notes` on why there is none."""
    if not (profile.coverage.records_of(None) or any(one.job for one in profile.series)):
        return {"notes": ["These samples are of no job or recording, so they have no findings."]}
    try:
        summary = summarise(profile)
    except OpctlError as error:
        return {"notes": [f"There are no findings, since {error.message}; {error.hint}."]}
    title, usage, conclusion = headline(summary)
    seconds = {name: amount for name, amount in summary["seconds"].items() if amount}
    return {
        "title": title,
        "usage": usage,
        "conclusion": None if summary["findings"] else conclusion,
        "parts": [(name, amount, format_core_time(amount)) for name, amount in seconds.items()],
        "resources": list(resources(summary)),
        "findings": [
            _finding(one, sum(seconds.values()), functions, locations)
            for one in summary["findings"]
        ],
        "notes": [*summary["notes"], *_on_threads(profile)],
    }


def _on_threads(profile: Dataset) -> list[str]:
    if any(one.key.thread is None and passes_openmp(one) for one in profile.series):
        return ["For a heat map of its threads, sample with `--separate thread`."]
    return []


def _finding(
    finding: dict[str, Any], whole: float, functions: Functions, locations: Locations
) -> object:
    evidence, seconds = finding["evidence"], finding["seconds"]
    return {
        "kind": finding["kind"],
        "saving": f"{format_core_time(seconds)}, or {percent(seconds, whole)}",
        "text": finding["text"],
        "advice": without_command(finding),
        "function": functions.find_in_any_build(evidence.get("function"), evidence.get("image")),
        "line": evidence.get("line"),
        "unit": locations.find(evidence),
    }
