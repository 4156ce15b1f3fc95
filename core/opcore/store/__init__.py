"""The files of a session directory. docs/format.md describes them byte by byte."""
