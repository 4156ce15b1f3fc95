"""Reads ELF files. The inspector and reports use this; the daemon itself never does."""
