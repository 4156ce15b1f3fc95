"""Writes a profile in the formats that other tools read."""
