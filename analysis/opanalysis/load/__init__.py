"""Finds stores and archives, and reads the samples that a selection asks for."""
