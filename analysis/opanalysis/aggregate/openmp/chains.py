"""Chains of callers, and the part that several of them have in common."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from opcore.model.frames import Frame, SymbolicFunction
from opcore.model.images import Image


class Caller(NamedTuple):
    """A function, with the offsets from which it may have made its call.

    Unless it `has_call_site`, the one offset merely lies in the function.
    """

    code: Image | SymbolicFunction
    offsets: frozenset[int]
    has_call_site: bool = True


class Callers(NamedTuple):
    """A chain, the outermost first. One that `is_whole` begins at a thread's entry."""

    chain: tuple[Caller, ...] = ()
    is_whole: bool = False

    def then(self, inner: Iterable[Caller]) -> "Callers":
        return Callers((*self.chain, *inner), self.is_whole)


def as_callers(frames: Iterable[Frame]) -> tuple[Caller, ...]:
    return tuple([Caller(code, frozenset([offset])) for code, offset in frames])


def shared(one: Callers, other: Callers, function_of: Callable[[Frame], Hashable]) -> Callers:
    """Return the innermost functions that two chains share, with the call sites of both."""
    common: list[Caller] = []
    for ours, theirs in zip(reversed(one.chain), reversed(other.chain), strict=False):
        if ours != theirs:
            first, second = (function_of((c.code, min(c.offsets))) for c in (ours, theirs))
            if first != second:
                break
            has_call_site = ours.has_call_site and theirs.has_call_site
            ours = Caller(ours.code, ours.offsets | theirs.offsets, has_call_site)
        common.append(ours)
    is_whole = one.is_whole and other.is_whole and len(common) == len(one.chain) == len(other.chain)
    return Callers(tuple(reversed(common)), is_whole)
