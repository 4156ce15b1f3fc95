"""Has an inspector look addresses up in a process's jitdump, and in its ancestors' files.

A jitdump's records say when code was loaded and moved. If they are not dated by CLOCK_MONOTONIC, an
address that ever held two functions gets no name. If the file is empty or ends inside a record, an
address that ran after its last record waits, since buffered records may have replaced it.
"""

import contextlib
import os
import time
from collections.abc import Mapping

from opcollect.perfmap import is_permanent
from opcore.filetimes import latest_ns
from opcore.units import SECOND_NS
from opctld.inspector.limits import MAX_SECONDS
from opctld.inspector.pool import Inspectors
from opctld.resolve.jit_files import Dump, InheritedDump, InheritedMap, ProgramFiles
from opctld.resolve.perfmaps import SAME_START_NS, locate_map
from opctld.wallclock import WALL_CLOCK

# The times between which each address ran.
Spans = Mapping[int, tuple[int, int]]
Names = dict[int, bytes]


def versions_of(files: ProgramFiles) -> list[object]:
    """Return what must change before the same addresses can get other names from these files."""
    dumps = [one.dump for one in files.inherited if isinstance(one, InheritedDump)]
    versions: list[object] = []
    for dump in filter(None, [*dumps, files.dump]):
        with contextlib.suppress(FileNotFoundError):
            status = dump.file.stat()
            versions += dump.file.inode, status.st_size, status.st_mtime_ns, _is_running(dump)
    return versions


def inherited_names(
    inspectors: Inspectors, owner: int, files: ProgramFiles, spans: Spans, *, has_own_map: bool
) -> Names:
    """Return what the addresses held when the process was forked.

    A process that `has_own_map` lists what it generates, so any other code that it runs is from
    before the fork. Then a line counts even if it is not known on which side it was written.
    """
    # After an exec, only addresses that may have run before it have anything to do with that.
    addresses = sorted(
        at for at, span in spans.items() if not files.replaced_ns or span[0] < files.replaced_ns
    )
    names: Names = {}
    for one in files.inherited if addresses else ():
        try:
            if isinstance(one, InheritedMap):
                names |= _in_map(inspectors, owner, one, addresses, names, has_own_map)
            else:
                names = _with_dump(inspectors, owner, one, addresses, names)
        except FileNotFoundError:
            names = {}  # It may have replaced any code of the ancestors before it.
    return names


def dump_names(
    inspectors: Inspectors, owner: int, dump: Dump, spans: Spans, inherited: Names
) -> tuple[Names, set[int]]:
    """Return the names in a process's own jitdump, and the addresses that it cannot tell yet."""
    addresses = sorted(spans)
    try:
        with dump.file.opened() as descriptor:
            names, complete_until = inspectors.look_up(
                owner,
                "jitdump",
                descriptor,
                addresses,
                spans=[spans[address] for address in addresses],
                inherited=inherited,
                **_description(dump),
            )
    except FileNotFoundError:
        return {}, set(addresses)
    known = inherited | names
    waiting = {
        address
        for address in addresses
        if spans[address][1] > complete_until and not is_permanent(known.get(address, b""))
    }
    return {address: name for address, name in names.items() if address not in waiting}, waiting


def _in_map(
    inspectors: Inspectors,
    owner: int,
    one: InheritedMap,
    addresses: list[int],
    older: Names,
    has_own_map: bool,
) -> Names:
    with one.file.opened() as descriptor:
        names, _ = inspectors.look_up(
            owner,
            "perf_map_at_fork",
            descriptor,
            addresses,
            sizes=(one.before, one.after.size),
            trusts_rest=one.seems_unchanged or has_own_map,
            inherited=older,
        )
        if not one.after.is_start_of(descriptor):
            raise FileNotFoundError("the map was written anew")
    return names


def _with_dump(
    inspectors: Inspectors, owner: int, one: InheritedDump, addresses: list[int], older: Names
) -> Names:
    with one.dump.file.opened() as descriptor:
        changed_by_ns = WALL_CLOCK.monotonic_of(latest_ns(os.fstat(descriptor).st_mtime_ns))
        names, complete_until = inspectors.look_up(
            owner,
            "jitdump_at_fork",
            descriptor,
            addresses,
            forked_at=one.forked_ns,
            is_unchanged=changed_by_ns < one.forked_ns and not one.dump.file.has_own_clock,
            **_description(one.dump),
        )
    # Records from before the fork that are not written yet may have replaced the other code.
    is_complete = complete_until >= one.forked_ns
    return {at: name for at, name in (older | names).items() if is_complete or is_permanent(name)}


def _description(dump: Dump) -> dict[str, object]:
    # The process may write on while its dump is read, which the inspector's time limit bounds.
    last_ns = time.monotonic_ns() + MAX_SECONDS * SECOND_NS
    lifetime = dump.started_ns - SAME_START_NS, last_ns
    return {"pid": dump.own_pid, "lifetime": lifetime, "is_running": _is_running(dump)}


def _is_running(dump: Dump) -> bool:
    return locate_map(dump.pid, dump.started_ns)[1]
