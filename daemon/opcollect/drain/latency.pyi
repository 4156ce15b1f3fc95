def set_low_latency(is_on: bool) -> None:
    """Give this thread, and those that it starts, short time slices or the usual ones.

    Its share of the CPU stays the same. It needs no privilege, and does nothing before Linux 6.12.
    """
