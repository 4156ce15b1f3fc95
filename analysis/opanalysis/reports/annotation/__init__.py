"""Puts samples beside the source and the instructions that they fell in."""
