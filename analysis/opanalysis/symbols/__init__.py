"""Turns sampled offsets into functions, source lines and inlined calls."""
