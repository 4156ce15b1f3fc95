"""A private process that replays a perf.data file through the drain, into a scratch store."""
