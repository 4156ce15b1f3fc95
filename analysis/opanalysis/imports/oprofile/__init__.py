"""Reads OProfile's session directories and oparchive trees. They are never written."""

from opanalysis.imports.oprofile.converter import convert
from opanalysis.imports.oprofile.direct import open_sessions
from opanalysis.imports.oprofile.paths import Directory, archive_at, directory_at

__all__ = ["Directory", "archive_at", "convert", "directory_at", "open_sessions"]
