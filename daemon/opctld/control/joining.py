"""Finds the session that a recording belongs in, and its own part of it, with no file lock.

A session's folder `members/` has an empty file for each recording, named by its token. An MPI
launch adds one named by its key, and one for each rank that has joined. All are made with O_EXCL.
"""

import contextlib
import os
import re

from opcore.errors import StoreError
from opcore.store import hosts, layout, leases, owned
from opcore.store.folder import Folder
from opcore.store.leases import Writer
from opcore.text import printable
from opctld.control.launches import Launch
from opctld.flush import recovery

# How many later recordings may have set a launch's session aside before its last rank comes.
_MAX_OVERTAKEN = 8


class SessionMember:
    """A recording's place in a session, which other ranks and hosts may write to as well.

    `session` is the session's name, as last seen. `part` names the recording's own folder in it,
    and is "" if it writes to the session's folder itself.
    """

    def __init__(self, root: Folder, writer: Writer) -> None:
        self._root, self._writer = root, writer
        self.session, self.part = layout.CURRENT, ""
        self.has_joined = False
        self.shares_with: Writer | None = None  # Another host's writer, whose session it joined.

    def join(self, launch: Launch | None, *, appends: bool) -> None:
        """Join the session of the launch's other ranks, or else start a new `current`.

        With `appends`, and beside another host's recording or daemon, add to `current` instead.
        """
        while not self.has_joined:
            leases.wait_for_mutex(self._root)
            if launch and not appends and self._join_launch(launch):
                return
            with leases.trying_mutex(self._root) as is_held:
                if is_held and not (launch and not appends and self._join_launch(launch)):
                    self._enter_current(launch, appends=appends)

    def open_part(self) -> Folder:
        """Open the recording's folder, even if its session has been renamed since.

        If the session has been removed, the recording goes on in `current`.
        """
        session = self._open_session()
        if not self.part:
            return session
        with session, session.folder(layout.PARTS, create=True) as parts:
            return parts.folder(self.part, create=True)

    def _open_session(self) -> Folder:
        if session := self._open_if_member(self.session):
            return session
        with leases.mutex(self._root):
            if found := owned.session_of(self._root, self._writer):
                self.session = found
            else:
                self._enter_current(None, appends=True)
            return layout.open_session(self._root, self.session)

    def _open_if_member(self, name: str) -> Folder | None:
        session = _open_if_there(self._root, name)
        if session and not layout.has_member(session, self._writer.token):
            session.close()
            return None
        return session

    def _enter_current(self, launch: Launch | None, *, appends: bool) -> None:
        """Become a member of `current`, or of a new one. The caller holds the store's mutex."""
        others = leases.others(self._root)
        daemons = [writer for writer in others if writer.kind == leases.DAEMON]
        if local := [writer for writer in daemons if not writer.is_elsewhere]:
            raise leases.refusal(self._root, local)
        # A daemon cannot follow its session to another name.
        sharers = daemons or [
            writer
            for writer in others
            if not launch and writer.kind == leases.RECORDING and writer.is_elsewhere
            if owned.session_of(self._root, writer) == layout.CURRENT
        ]
        if not appends:
            if sharers:
                self.shares_with = sharers[0]
            else:
                owned.set_current_aside(self._root)
                hosts.change_idle(
                    self._root.path,
                    layout.CURRENT,
                    owned.set_current_aside,
                    besides=self._root.path,
                )
        with layout.open_session(self._root, layout.CURRENT, create=True) as session:
            if launch and not appends:
                _claim(session, f"{launch.key}.{launch.rank}")
                _claim(session, launch.key)
            # Readers tell hosts apart by time slice, so two must not share one journal.
            spans = recovery.read_journal_end(session).spans()
            is_other_hosts = any(span.on.host != printable(os.uname()[1]) for span in spans)
            is_alone = not (launch or sharers or is_other_hosts or (appends and others))
            self._enter(session, layout.CURRENT, "" if is_alone else self._writer.token)

    def _join_launch(self, launch: Launch) -> bool:
        """Join a session of this launch that still lacks this rank. Return whether there is one.

        A rank that records twice is in two sessions, so it takes the oldest after its last one.
        """
        claim = f"{launch.key}.{launch.rank}"
        lacking: list[tuple[Folder, str]] = []
        with contextlib.ExitStack() as opened:
            for name in _latest(self._root) if launch.is_named else [layout.CURRENT]:
                if session := _open_if_there(self._root, name):
                    opened.enter_context(session)
                    if layout.has_member(session, claim):
                        break
                    if layout.has_member(session, launch.key):
                        lacking.append((session, name))
            if lacking and _claim(lacking[-1][0], claim):
                self._enter(*lacking[-1], self._writer.token)
        return self.has_joined

    def _enter(self, session: Folder, name: str, part: str) -> None:
        _claim(session, self._writer.token)
        self.session, self.part, self.has_joined = name, part, True


def _latest(root: Folder) -> list[str]:
    """Return the names of the sessions that recordings made last, newest first."""
    numbered = (re.fullmatch(rf"{owned.PREVIOUS}-(\d+)", n) for n in layout.session_names(root))
    older = sorted(filter(None, numbered), key=lambda match: -int(match[1]))
    return [layout.CURRENT, owned.PREVIOUS, *(match[0] for match in older)][:_MAX_OVERTAKEN]


def _open_if_there(root: Folder, name: str) -> Folder | None:
    try:
        return layout.open_session(root, name)
    except StoreError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
    return None


def _claim(session: Folder, name: str) -> bool:
    """Create a file in `members/`, and return whether this process was the first to."""
    with session.folder(layout.MEMBERS, create=True) as members:
        try:
            os.close(members.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        except StoreError as error:
            if not isinstance(error.__cause__, FileExistsError):
                raise
            return False
    return True
