"""Gives sampled offsets their names."""
