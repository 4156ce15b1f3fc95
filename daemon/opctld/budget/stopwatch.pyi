def time_samples(descriptor: int, wanted: int, timeout_ns: int) -> list[int]:
    """How long each sample of an event on this thread held the thread up, in nanoseconds.

    Enables the event, and spins until it has `wanted` samples or has run for `timeout_ns`.
    Raises OSError if its ring cannot be mapped.
    """
