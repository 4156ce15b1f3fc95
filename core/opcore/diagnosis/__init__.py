"""Causes and cures, worded once for `opctl doctor` and for the commands that fail."""
