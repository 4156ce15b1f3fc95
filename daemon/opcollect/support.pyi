class Lock:
    """Guards all of one drain's state. The drain's methods take it themselves."""

    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

def is_anonymous(name: bytes) -> bool:
    """Whether a mapping of this name has no file behind it that could name its code."""
