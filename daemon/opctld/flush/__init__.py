"""Takes counts from the drain to the disk, and accounts for every sample on the way."""
