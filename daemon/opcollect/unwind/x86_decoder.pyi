"""Only other extensions call this decoder. Python reaches it through `decoding`."""
