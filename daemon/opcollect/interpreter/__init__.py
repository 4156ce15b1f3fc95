"""Knows CPython: its binaries, its structures, its code objects and its command line."""
