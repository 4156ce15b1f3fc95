"""Keeps the store compact and within its bounds."""

from typing import NamedTuple


class Status(NamedTuple):
    """`bytes` and `oldest`, in seconds since 1970, are None until the store has been surveyed."""

    bytes: int | None = None
    oldest: float | None = None
    expired: int = 0
    problem: str | None = None
