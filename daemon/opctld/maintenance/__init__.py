"""Compacts and expires the store, so that it stays within its bounds."""
