"""Finds the session that a recording belongs in, and its own part of it, with no file lock.

A session's folder `members/` has an empty file for each recording's token. For a launch, it has
one named by its key, and one for each rank that has come. Those are made exclusively.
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


class Membership:
    """`part` is "" for the session's own folder. `session` is its name, as last seen."""

    def __init__(self, root: Folder, writer: Writer) -> None:
        self._root, self._writer = root, writer
        self.session, self.part = layout.CURRENT, ""
        self.has_joined = False
        self.company: Writer | None = None  # Another host's, whose session it has joined.

    def join(self, launch: Launch | None, *, appends: bool) -> None:
        """Join the other ranks of the launch. The first of them, like any other, starts a session.

        With `appends`, and beside another host's recording or daemon, it adds to `current`.
        """
        while not self.has_joined:
            leases.wait_for_mutex(self._root)
            if launch and not appends and self._join_launch(launch):
                return
            with leases.trying_mutex(self._root) as is_held:
                if is_held and not (launch and not appends and self._join_launch(launch)):
                    self._enter_current(launch, appends=appends)

    def open_part(self) -> Folder:
        """Wherever its session is now. If that was removed, it goes on in `current`."""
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
        """Call it under the mutex."""
        others = leases.others(self._root)
        daemons = [writer for writer in others if writer.kind == leases.DAEMON]
        if local := [writer for writer in daemons if not writer.is_elsewhere]:
            raise leases.refusal(self._root, local)
        # A daemon cannot follow its session to another name.
        company = daemons or [
            writer
            for writer in others
            if not launch and writer.kind == leases.RECORDING and writer.is_elsewhere
            if owned.session_of(self._root, writer) == layout.CURRENT
        ]
        if not appends:
            if company:
                self.company = company[0]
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
            is_anothers = any(span.on.host != printable(os.uname()[1]) for span in spans)
            is_alone = not (launch or company or is_anothers or (appends and others))
            self._enter(session, layout.CURRENT, "" if is_alone else self._writer.token)

    def _join_launch(self, launch: Launch) -> bool:
        """Whether the launch has a session that still lacks this rank.

        A rank that records twice is in two sessions, so the oldest after its last one is right.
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
    """The sessions that recordings made last, newest first."""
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
    """Whether this process was the first to make that member."""
    with session.folder(layout.MEMBERS, create=True) as members:
        try:
            os.close(members.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        except StoreError as error:
            if not isinstance(error.__cause__, FileExistsError):
                raise
            return False
    return True
