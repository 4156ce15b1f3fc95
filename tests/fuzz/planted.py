"""Only coverage leads to this fault, and only the sanitizer notices it."""

from overread import checksum


def seeds():
    return [b"sound"]


def check(data):
    checksum(data)
