"""The per-record work, in Cython: no GIL, no Python object per record, and no file system."""
