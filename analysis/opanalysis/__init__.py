"""Reads stored profiles, in the process of whoever asks: select, merge, name and show."""
