"""Decides which events to open where, and connects their rings to the drain."""
