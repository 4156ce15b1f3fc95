"""The column of call stacks."""

from opcore.model.frames import SymbolicFunction
from opcore.model.stacks import ARC, TRUNCATED, WHOLE, Stacks

_FUNCTION = SymbolicFunction("b", "f")
_IMAGES = ["a", "b", "c", _FUNCTION, "a"]


def seeds():
    for events in (10, 7):
        stacks = Stacks()
        for root in (WHOLE, TRUNCATED, ARC):
            stacks.add_stack([("a", 1), ("b", 2**40), ("b", 3)], 2, 20, root)
            stacks.add_stack([("a", 1), ("c", 300)], 1, events, root)
            stacks.add_stack([(_FUNCTION, 7), ("a", 1), (_FUNCTION, 8), ("c", 1)], 1, events, root)
        yield stacks.encode({})


def _samples(stacks):
    return sum(node[3] for node in stacks.nodes()) % 2**64


def check(data):
    try:
        stacks = Stacks.decode(data, _IMAGES)
    except ValueError:
        return
    assert all(frames[-1][0] != _FUNCTION for _, frames in stacks.counts())
    numbers = {}
    encoded = stacks.encode(numbers)
    assert Stacks.decode(encoded, list(numbers)) == stacks
    before = _samples(stacks)
    assert _samples(stacks.renamed(lambda _: "one")) == before
    stacks.add(Stacks.decode(data, _IMAGES))
    assert _samples(stacks) == 2 * before % 2**64
