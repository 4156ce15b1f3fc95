import enum

class Missing(enum.IntEnum):
    """What a frame has in place of a fingerprint: one function is unknown, or why all are."""

    UNKNOWN_FUNCTION = 0
    NO_BPF = 1
    UNKNOWN_LAYOUT = 2
    NOT_READ = 3
