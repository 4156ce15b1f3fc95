"""What a client does with the body of a reply."""

from opcore import protocol
from opcore.errors import OpctlError, UsageError


def seeds():
    for reply in (
        {"result": {"written": 5}},
        {"result": {"rows": [{"app": "/\udcff", "value": 2**40, "exact": False}]}},
        protocol.failure(UsageError("the cause", "the cure")),
    ):
        yield protocol.encode(reply)[protocol.PREFIX.size :]


def check(data):
    try:
        outcome = protocol.result_of(protocol.decode(data))
    except OpctlError as error:
        outcome = error
    if isinstance(outcome, OpctlError):
        assert isinstance(outcome.message, str)
        assert isinstance(outcome.hint, str | None)
    else:
        assert isinstance(outcome, dict)
