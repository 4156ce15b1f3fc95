"""The quick pass: the same mutations on every run, with no coverage and no sanitizer."""

import random

from tests.fuzz.mutation import mutate

_POOL_SIZE = 64


def run(target, rounds, known=()):
    """A target that is slow may set QUICK_ROUNDS."""
    seeds = list(target.seeds())
    for data in (*seeds, *known):
        _check(target, data)
    chance, pool = random.Random(0), []
    for _ in range(getattr(target, "QUICK_ROUNDS", rounds)):
        data = mutate(chance.choice(pool if pool and chance.random() < 0.5 else seeds), chance)
        _check(target, data)
        pool = [*pool[-_POOL_SIZE:], data]


def _check(target, data):
    try:
        target.check(data)
    except Exception as error:
        error.add_note(f"the input, in hex: {data.hex()}")
        raise
