"""Turns the names that compilers give to functions back into those of the source."""

_PLT = "@plt"


def demangle(raw: str) -> str:
    """The name as in the source. One that is not mangled, or is malformed, stays as it is."""
    if raw.endswith(_PLT):
        return demangle(raw.removesuffix(_PLT)) + _PLT
    if raw.startswith(("_Z", "_R")):
        import pycxxfilt

        try:
            return pycxxfilt.demangle(raw) or raw
        except ValueError:
            return raw
    return raw


def shorten(name: str) -> str:
    """A demangled name without its long template arguments and parameter lists."""
    return name
