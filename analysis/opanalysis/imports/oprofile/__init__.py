"""Reads OProfile's session directories and oparchive trees. They are never written."""

from opanalysis.imports.oprofile.converter import convert

__all__ = ["convert"]
