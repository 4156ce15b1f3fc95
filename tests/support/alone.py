"""A pytest plugin that runs the tests marked `alone` while no other worker runs any.

They judge how a program uses its CPUs, which other tests would take from it. The locks are held
over a whole row of such tests, so that the others are waited for only once.
"""

import fcntl
import functools
import os

import pytest

from tests.support.programs import BUILD_CACHE


@functools.cache
def _lock(name):
    return os.open(os.path.join(os.environ[BUILD_CACHE], name), os.O_RDWR | os.O_CREAT)


def _is_alone(item):
    return bool(item and item.get_closest_marker("alone"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    # Whoever waits for the CPUs holds the turnstile, so that no other test starts meanwhile.
    turnstile, cpus = _lock("turnstile"), _lock("cpus")
    fcntl.flock(turnstile, fcntl.LOCK_EX)
    fcntl.flock(cpus, fcntl.LOCK_EX if _is_alone(item) else fcntl.LOCK_SH)
    if not _is_alone(item):
        fcntl.flock(turnstile, fcntl.LOCK_UN)
    try:
        return (yield)
    finally:
        if not (_is_alone(item) and _is_alone(nextitem)):
            fcntl.flock(cpus, fcntl.LOCK_UN)
            fcntl.flock(turnstile, fcntl.LOCK_UN)
