"""Parses `--host`, which takes names, globs, and ClusterShell's node sets."""

import fnmatch
import math
import re
from collections.abc import Iterable

from opanalysis.extras import needed_for
from opcore.errors import UsageError

_MAX_HOSTS = 1_000_000
_MAX_LISTED = 20
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")
_WILDCARD = re.compile(r"[*?]")
_OPERATOR = re.compile(r"[\[\]@!&^]")
_CURE = "give names, a glob, or a node set such as 'node[001-512]' or 'node[1-8]!node3'"


class Hosts:
    """A set of hosts. A host matches by its full name, or by the part before the first dot."""

    def __init__(self, names: frozenset[str] = frozenset(), globs: tuple[str, ...] = ()) -> None:
        self.names, self.globs = names, globs

    @classmethod
    def of(cls, given: Iterable[str]) -> "Hosts":
        names: set[str] = set()
        globs: list[str] = []
        for text in given:
            words = [word.strip() for word in _COMMA_OUTSIDE_BRACKETS.split(text)]
            globs += filter(_WILDCARD.search, words)
            # The rest stays together, because a node set's operators apply from left to right.
            rest = [word for word in words if not _WILDCARD.search(word)]
            names.update(_expand(",".join(rest)) if any(map(_OPERATOR.search, rest)) else rest)
        if "" in names:
            raise UsageError("--host has an empty name", hint=_CURE)
        return cls(frozenset(names), tuple(globs))

    def __bool__(self) -> bool:
        return bool(self.names or self.globs)

    def __contains__(self, host: str | None) -> bool:
        return host is not None and any(
            name in self.names or any(fnmatch.fnmatchcase(name, glob) for glob in self.globs)
            for name in _spellings(host)
        )

    def absent_from(self, found: Iterable[str]) -> set[str]:
        """Return the hosts that were given by name, and are not among those found."""
        return set(self.names).difference(*map(_spellings, found))


def in_order(hosts: Iterable[str]) -> list[str]:
    """Sort hosts naturally, with node9 before node10."""

    def parts(host: str) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", host)]

    return sorted(hosts, key=lambda host: (parts(host), host))


def abbreviate(hosts: Iterable[str]) -> str:
    """Return a node set that `clush -w` takes, or without ClusterShell a list of the first few."""
    listed = in_order(hosts)
    if len(listed) > 1 and all(re.fullmatch(r"[\w.-]+", host, re.ASCII) for host in listed):
        try:
            from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
        except ImportError:
            pass
        else:
            try:
                return str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))
            except NodeSetException:
                pass
    more = f" and {len(listed) - _MAX_LISTED:,} more" if listed[_MAX_LISTED:] else ""
    return ",".join(listed[:_MAX_LISTED]) + more


def _spellings(host: str) -> tuple[str, str]:
    return host, host.partition(".")[0]


def _expand(text: str) -> list[str]:
    with needed_for(f"the node set {text}", "ClusterShell", "nodesets"):
        from ClusterShell.NodeSet import NodeSet, NodeSetException
        from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError

    # ClusterShell lists every member as it parses, so a typo could exhaust the memory.
    for word in re.split(r"[!&^]|,(?![^\[]*\])", text):
        if math.prod(map(_size, re.findall(r"\[([^\]]*)\]", word))) > _MAX_HOSTS:
            raise UsageError(f"--host {text} has over {_MAX_HOSTS:,} nodes", "check its ranges")
    try:
        names = list(NodeSet(text))
    except (NodeSetException, GroupResolverError, GroupSourceError) as error:
        raise UsageError(f"--host {text} is not a node set: {error}", hint=_CURE) from error
    if not names:
        raise UsageError(f"--host {text} has no nodes", hint=f"check it with: nodeset -f '{text}'")
    return names


def _size(ranges: str) -> int:
    spans = re.findall(r"([0-9]{1,100})(?:-([0-9]{1,100}))?", ranges)
    return sum(max(int(last or first) - int(first), 0) + 1 for first, last in spans)
