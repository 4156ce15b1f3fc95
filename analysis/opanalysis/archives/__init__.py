"""Writes, opens and extends archives: profiles that can be read on another machine."""
