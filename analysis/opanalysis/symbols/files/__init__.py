"""Finds the binaries and debug files of a build."""
