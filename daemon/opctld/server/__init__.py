"""Serves the control socket: who may ask, what they may ask, and in which order."""
