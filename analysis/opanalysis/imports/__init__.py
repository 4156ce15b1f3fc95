"""The work of `opctl import`: other profilers' data becomes a session of a store."""
