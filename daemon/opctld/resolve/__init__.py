"""Answers what the drain cannot find out by itself, because it needs a file system."""
