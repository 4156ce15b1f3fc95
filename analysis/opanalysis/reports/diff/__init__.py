"""Compares two profiles, and tells changes from sampling noise."""
