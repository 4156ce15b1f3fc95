"""Journal entries, from their stored form."""

from opcore.store import entries


def entry_of(kind, fields=None, at=0):
    return entries.decode({"entry": kind, **(fields or {})}, at)
