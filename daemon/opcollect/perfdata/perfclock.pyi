def read() -> tuple[int, int, int, int]:
    """Return the time by perf's default clock, UTC just before and after, and a new event's ID.

    The times are in nanoseconds. Raises OSError if the caller may not open a perf event.
    """
