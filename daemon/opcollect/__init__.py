"""Collects samples and counts from the kernel. It is a library, with no socket and no store."""
