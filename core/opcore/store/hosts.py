"""A session directory that several hosts share: which daemon writes where, and changes to all."""

import contextlib
import os
from collections.abc import Callable, Iterator

from opcore.errors import StoreError
from opcore.store import layout, leases, owned
from opcore.store.folder import Folder
from opcore.store.leases import InUseElsewhere, Lease

Change = Callable[[Folder], None]


def directory_of_daemon(session_dir: str) -> str:
    """Return this host's directory in `hosts/` if it has one, or else the session directory."""
    path = f"{session_dir}/{layout.HOSTS}/{layout.host_name()}"
    return path if os.path.isdir(f"{path}/{layout.SAMPLES}") else session_dir


@contextlib.contextmanager
def own_for_daemon(session_dir: str) -> Iterator[tuple[Folder, Lease]]:
    """Take the session directory or, while another host writes there, one inside it."""
    with contextlib.ExitStack() as stack:
        try:
            taken = stack.enter_context(owned.own_with_lease(directory_of_daemon(session_dir)))
        except InUseElsewhere:
            with (
                owned.open_private(session_dir) as root,
                root.folder(layout.HOSTS, create=True) as hosts,
                hosts.folder(layout.host_name(), create=True) as own,
            ):
                path = own.path
            taken = stack.enter_context(owned.own_with_lease(path))
        yield taken


def change_all(session_dir: str, session: str, change: Change, check: Change | None) -> list[str]:
    """Change a session in each host's directory that has it, where this host has no daemon.

    It passes over what other hosts are writing, and returns a line on each. If that leaves
    nothing, it raises their error. `check` may refuse any directory before the first is changed.
    """
    passed_over: list[StoreError] = []
    with contextlib.ExitStack() as stack:
        roots = [stack.enter_context(owned.share(path)) for path in _directories(session_dir)]
        holders = [root for root in roots if session in layout.session_names(root)] or roots[:1]
        for root in holders:
            if check and not any(writer.is_elsewhere for writer in leases.others(root)):
                check(root)
        for root in holders:
            try:
                change(root)
            except InUseElsewhere as error:
                passed_over.append(error)
    if len(passed_over) == len(holders):
        raise passed_over[0]
    return [f"{error.message}; its samples are left as they are" for error in passed_over]


def change_idle(session_dir: str, session: str, change: Change, *, besides: str = "") -> int:
    """Repeat a change in the directories of hosts whose daemons have ended. Returns in how many."""
    paths, changed = _directories(session_dir), 0
    for path in paths if paths[1:] else ():
        if path != besides:
            with contextlib.suppress(StoreError), owned.own(path) as root:
                if session in layout.session_names(root):
                    change(root)
                    changed += 1
    return changed


def _directories(session_dir: str) -> list[str]:
    return [session_dir, *layout.host_directories(session_dir)]
