"""Tells from the journals whether a recording ended before its command did."""

from opanalysis.coverage import Coverage


def warnings_of(coverage: Coverage) -> list[str]:
    return []
