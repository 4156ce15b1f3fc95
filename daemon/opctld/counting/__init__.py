"""Counting mode, and the live totals that `opctl counters` reads."""
