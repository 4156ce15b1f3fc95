"""Replays a perf.data file through the drain. `conversion.convert` is the way in."""
