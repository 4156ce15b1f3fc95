"""Replays a perf.data file through the drain. `conversion.convert` is the way in.

The file is read twice, so a pipe is first copied to $TMPDIR. The first pass learns how far the
records are out of order, and the second holds back only that much.
"""
