"""Only other extensions use this module."""
