NEW_SECONDS: int
"""A younger file may well be rebuilt soon, and is cheap to read, being in the page cache."""
MAX_NEW_COPY_BYTES: int
