"""Starts the daemon's helpers so that no file that it has open can hold them up."""
