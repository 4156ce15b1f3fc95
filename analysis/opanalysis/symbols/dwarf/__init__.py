"""Reads lines and inlined functions from DWARF, through libdw in a process of its own."""
