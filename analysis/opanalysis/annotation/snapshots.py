"""Copies of the source files that a recording ran, kept with its session."""


def keep_sources(session_dir: str, part: str = "") -> list[str]:
    """Copy the sources of what one part of the session `current` sampled. Returns warnings."""
    return []
