"""One pass over the store: expire, compact, prune, and again while it is too large.

Expiry by size frees a tenth of the room, and the sessions that can expire always get a tenth of the
bound. A kept file goes when no session refers to it and no running program needs it. If the store
is still too large, so do those of running programs whose samples have all expired. None goes during
an import, or while a file is unreadable or of a newer format, since that may refer to any.

Job records go by whole days, once a day is older than the retention cutoff and than every sample
that can expire. A bounded session is removed once it is empty and a day old.
"""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import job_files, journal, layout, leases, owned, summary
from opcore.store.bounds import Bounds
from opcore.store.floor import BelowFloor
from opcore.store.folder import DISK_BLOCK_BYTES, Folder
from opcore.units import format_size
from opctld.flush.writer import SessionWriter
from opctld.maintenance import compaction, expiry, reserve
from opctld.maintenance.journal_index import JournalIndex, compact_journal, read_journal_index
from opctld.maintenance.rewriting import Steps
from opctld.maintenance.sessions import LiveSession, SavedSession, Session
from opctld.maintenance.survey import Survey, take_survey
from opctld.maintenance.tiers import DAY_NS, Tiers
from opctld.resolve.images import Images

# What expiry will free is an estimate, so it may take more than one.
_MAX_SHRINKS = 3


@dataclass
class PassState:
    """What one pass leaves for the next. `reserved_bytes` outlast the spending of the reserve.

    `once_referenced` tells kept files whose samples have expired from those with pending samples.
    """

    saved_sessions: dict[str, SavedSession] = field(default_factory=dict)
    reserved_bytes: int = 0
    once_referenced: set[str] = field(default_factory=set)
    given_up: set[str] = field(default_factory=set)


class Pass:
    """One pass, which leaves its findings in `survey`, `indexes` and `problems`.

    `growth` is how much had been written when the survey began, and `headroom` how much more fits.
    """

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        images: Images,
        needed_images: Callable[[], Iterable[Image]],
        now_ns: int,
        state: PassState,
    ) -> None:
        self._root, self._writer, self._images = root, writer, images
        self._needed_images, self._now_ns, self._state = needed_images, now_ns, state
        self._bounds, self._prunes = Bounds(), False
        self.indexes: dict[Session, JournalIndex] = {}
        self.survey: Survey | None = None
        self.problems: list[str] = []
        self.awaits_programs = self.has_given_up_files = self.lacks_room = False
        self.growth = 0
        self.headroom: int | None = None

    def run(self, bounds: Bounds, *, must_prune: bool) -> Steps[None]:
        """Do the pass. It prunes kept files if it must, or there is a bound. Raises StoreError."""
        self._bounds, self._prunes = bounds, must_prune or bounds.expires
        self._writer.commit()  # Recovers from a crash, and writes any queued tombstone.
        yield from self._remove_temporary_files()
        held_bytes = self._root.size_of(reserve.FILE_NAME)
        self._state.reserved_bytes = max(self._state.reserved_bytes, held_bytes)
        if held_bytes > bounds.max_disk // 20 > 0:
            reserve.spend(self._root)  # It was made under a higher bound.
        yield from self._read_indexes()
        cutoffs: expiry.Cutoffs = {}
        for session in self.indexes if bounds.retention else ():
            with layout.open_session(self._root, session.name) as folder:
                for owner, _, _ in layout.sample_files(folder):
                    cutoffs[owner] = self._now_ns - bounds.retention
            yield
        survey = yield from self._expire_and_compact(cutoffs)
        for _ in range(_MAX_SHRINKS if bounds.max_disk else 0):
            cutoffs = yield from self._choose(survey)
            if not cutoffs:
                break
            survey = yield from self._expire_and_compact(cutoffs)
        if not self.lacks_room:
            self._hold_reserve(survey)
        if bounds.max_disk:
            charges = expiry.Charges(survey)
            room = self._room_for_history(survey, charges) - charges.total
            self.headroom = max(room, self._least_headroom)
            if survey.total <= bounds.max_disk:  # Files that nothing refers to yet take room too.
                self.headroom = min(self.headroom, bounds.max_disk - survey.total)
        if 0 < bounds.max_disk < survey.total:
            self.awaits_programs = bool(survey.unreferenced())
            self._give_up_kept_files(survey)
            self.problems.append(
                f"the store is larger than --max-disk {format_size(bounds.max_disk)}, "
                "with saved sessions or what is kept of running programs: raise it, or use "
                "`opctl remove`"
            )

    def note(self, error: StoreError) -> None:
        self.problems.append(error.message)
        self.lacks_room |= reserve.is_out_of_room(error)

    @property
    def _least_headroom(self) -> int:
        """The room that a pass tries to leave, so that the next flush does not call for another."""
        return self._bounds.max_disk // 100

    def _read_indexes(self) -> Steps[None]:
        with layout.open_session(self._root, layout.CURRENT) as folder:
            self.indexes[LiveSession(self._writer)] = yield from read_journal_index(folder)
        for name in filter(self._bounds.covers, layout.session_names(self._root)):
            try:
                with layout.open_session(self._root, name) as folder:
                    if name != layout.CURRENT and folder.has(journal.FILE_NAME):
                        known = self._state.saved_sessions
                        session = known.setdefault(name, SavedSession(self._root, name))
                        session.settle()
                        self.indexes[session] = yield from read_journal_index(folder)
            except StoreError as error:  # It stays whole, like any other saved session.
                self.note(error)

    def _expire_and_compact(self, cutoffs: expiry.Cutoffs) -> Steps[Survey]:
        for session, index in list(self.indexes.items()):
            with layout.open_session(self._root, session.name) as folder:
                yield from self._expire(session, folder, cutoffs)
                yield from self._compact(session, folder)
                is_empty = not (folder.has(layout.PARTS) or next(layout.sample_files(folder), None))
                # Jobs that only slept have records, and never had samples to expire.
                is_empty &= bool(index.tombstones) or not job_files.has_records(folder)
            # The cron job may still be writing its report on the latest.
            is_old = index.last_flush_ns < self._now_ns - DAY_NS
            if is_empty and is_old and isinstance(session, SavedSession):
                owned.remove_saved(self._root, session.name)
                del self.indexes[session], self._state.saved_sessions[session.name]
        self.growth = self._writer.written_bytes + self._images.written_bytes
        survey = yield from self._survey_and_prune()
        self.problems += survey.unreadable
        self.survey = survey
        never_referenced = set(survey.unreferenced()) - self._state.once_referenced
        self._state.once_referenced = survey.kept.keys() - never_referenced
        for session in self.indexes:
            try:
                with contextlib.suppress(BelowFloor):  # It can wait.
                    survey.total -= yield from self._compact_journal(session, survey)
            except StoreError as error:  # Expiry must go on, as it may make the room for this.
                self.note(error)
        return survey

    def _survey_and_prune(self) -> Steps[Survey]:
        history = {session.name: index.tombstones for session, index in self.indexes.items()}
        if not self._prunes:
            return (yield from take_survey(self._root, history))
        with (
            owned.adding_sessions(self._root, waits=False) as is_held,
            self._images.pruning(self._needed_images) as prune,
        ):
            survey = yield from take_survey(self._root, history)
            # Another host's recording may have come meanwhile, and not refer to its files yet.
            is_safe = is_held and not survey.unreadable and not leases.others(self._root)
            for digest in survey.unreferenced() if is_safe else ():
                if prune(digest):
                    survey.total -= survey.kept.pop(digest)
                yield
        return survey

    def _expire(self, session: Session, folder: Folder, cutoffs: expiry.Cutoffs) -> Steps[None]:
        """Commit tombstones. From then on these samples are gone, whenever their bytes follow."""
        index = self.indexes[session]
        tombstones = yield from expiry.count_expiring(folder, cutoffs, session.settle(), index)
        if tombstones:
            session.commit_tombstones(tombstones)
        for tombstone in tombstones:
            journal.add_tombstone(index.tombstones, tombstone)
        # Samples that came after the last survey would expire without any having seen them.
        owners, referenced = {tombstone.owner for tombstone in tombstones}, summary.References()
        for owner, files, name in layout.sample_files(folder) if owners else ():
            if owner in owners:
                with contextlib.suppress(StoreError), layout.reading(files, name) as reader:
                    yield from summary.gather_references(reader, referenced)
        self._state.once_referenced.update(referenced)

    def _compact(self, session: Session, folder: Folder) -> Steps[None]:
        index = self.indexes[session]
        credit = self._state.reserved_bytes - self._root.size_of(reserve.FILE_NAME)
        tiers = Tiers(self._now_ns, index.host_changes)
        for owner, files, name in layout.sample_files(folder):
            tombstones = index.tombstones.get(owner, [])
            try:
                yield from compaction.compact(
                    files, name, tiers, tombstones, session.settle, credit
                )
            except StoreError as error:
                self.note(error)
            yield

    def _choose(self, survey: Survey) -> Steps[expiry.Cutoffs]:
        charges = expiry.Charges(survey)
        room = self._room_for_history(survey, charges)
        if charges.total <= room - self._least_headroom:
            return {}
        return (yield from charges.shrink_to(room * 9 // 10))

    def _room_for_history(self, survey: Survey, charges: expiry.Charges) -> int:
        """Return how many bytes the samples and kept files that can expire may take."""
        max_disk = self._bounds.max_disk
        # One user's running programs must not take the others' room, nor saved sessions all of it.
        unreferenced = () if survey.unreadable else survey.unreferenced()
        pinned = sum(survey.kept[name] for name in unreferenced)
        fixed = survey.total - survey.overdue - charges.total - max(pinned - max_disk // 20, 0)
        return max(max_disk - fixed, max_disk // 10)

    def _give_up_kept_files(self, survey: Survey) -> None:
        """Let a later pass remove the largest files that only running programs hold in place."""
        expired = self._state.once_referenced.intersection(survey.unreferenced())
        excess, digests = survey.total - self._bounds.max_disk * 9 // 10, set()
        for digest in sorted(expired, key=survey.kept.__getitem__, reverse=True):
            if excess > 0 and not survey.unreadable:
                digests.add(digest)
                excess -= survey.kept[digest]
        self._images.stop_referencing(digests)
        self.has_given_up_files = not digests <= self._state.given_up
        self._state.given_up = digests

    def _hold_reserve(self, survey: Survey) -> None:
        size = reserve.size_for(survey.largest, self._bounds.max_disk)
        # It grows only into room that is free, so that it never takes the store over the bound.
        if self._bounds.max_disk:
            room = max(self._bounds.max_disk - survey.total, 0)
            size = min(size, self._root.size_of(reserve.FILE_NAME) + room - room % DISK_BLOCK_BYTES)
        survey.total += reserve.hold(self._root, size)
        self._state.reserved_bytes = self._root.size_of(reserve.FILE_NAME)

    def _compact_journal(self, session: Session, survey: Survey) -> Steps[int]:
        """Forget the entries and job records from before every sample. Return the bytes saved."""
        index, retention = self.indexes[session], self._bounds.retention
        cutoff_ns = self._now_ns - retention if retention else index.cutoff_ns
        if cutoff_ns is not None and survey.oldest_ns is not None:
            cutoff_ns = min(cutoff_ns, survey.oldest_ns)
        if survey.unreadable:
            cutoff_ns = None
        tiers = Tiers(self._now_ns, index.host_changes)
        with layout.open_session(self._root, session.name) as folder:
            if cutoff_ns is not None:
                job_files.remove_days(folder, cutoff_ns)
            saved = yield from compact_journal(folder, index, tiers, cutoff_ns, session.settle)
            if saved is not None:
                session.adopt_journal(folder)
        return saved or 0

    def _remove_temporary_files(self) -> Steps[None]:
        if leases.others(self._root):
            return  # They may belong to a recording on another host.
        self._root.remove_temporary_files()
        self._images.remove_temporary_files()
        with self._root.folder(layout.SAMPLES) as samples:
            samples.remove(owned.DISCARDED)
        for name in layout.session_names(self._root):
            with layout.open_session(self._root, name) as session:
                session.remove_temporary_files()
                for owner in layout.owner_names(session):
                    with session.folder(owner) as folder:
                        folder.remove_temporary_files()
                    yield
