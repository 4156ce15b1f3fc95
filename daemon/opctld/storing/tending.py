"""One pass over the store: expire, compact, prune, and again while it is too large."""

from collections.abc import Callable, Iterable

from opcore.errors import StoreError
from opcore.settings import Settings
from opcore.store import journal, layout, owned
from opcore.store.folder import DISK_BLOCK_BYTES, Folder
from opcore.store.journal import Entry
from opcore.store.samplefile import Image
from opcore.units import format_size
from opctld.storing import compaction, expiry, reserve
from opctld.storing.ledger import Ledger, compact_journal, read_ledger
from opctld.storing.rewriting import Steps
from opctld.storing.survey import Survey, take_survey
from opctld.storing.tiers import Tiers
from opctld.storing.writer import SessionWriter
from opctld.tracking.images import Images

# What expiry will free is an estimate, so it may take more than one.
_MAX_SHRINKS = 3


class Pass:
    """Leaves its findings in `survey`, `ledger` and `problems`.

    `growth` is how much had been written when the survey began, and `headroom` how much more fits.
    """

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        images: Images,
        needed_images: Callable[[], Iterable[Image]],
        settings: Settings,
        now_ns: int,
    ) -> None:
        self._root, self._writer, self._images = root, writer, images
        self._needed_images, self._settings, self._now_ns = needed_images, settings, now_ns
        self._prunes = bool(settings.retention or settings.max_disk)
        self.ledger = Ledger()
        self.survey: Survey | None = None
        self.problems: list[str] = []
        self.awaits_programs = self.lacks_room = False
        self.growth = 0
        self.headroom: int | None = None

    def run(self, *, must_prune: bool) -> Steps[None]:
        """Kept files are pruned also whenever there is a bound. Raises StoreError."""
        self._prunes |= must_prune
        self._writer.commit()  # Recovers from a crash, and writes any cut that is still queued.
        yield from self._remove_drafts()
        if self._root.size_of(reserve.FILE_NAME) > self._settings.max_disk // 20 > 0:
            reserve.spend(self._root)  # It was made under a higher bound.
        with layout.open_session(self._root, layout.CURRENT) as session:
            self.ledger = yield from read_ledger(session)
            horizons: expiry.Horizons = {}
            if self._settings.retention:
                owners = {owner for owner, _, _ in layout.sample_files(session)}
                horizons = dict.fromkeys(owners, self._now_ns - self._settings.retention)
            survey = yield from self._tend(session, horizons)
            for _ in range(_MAX_SHRINKS if self._settings.max_disk else 0):
                horizons = yield from self._choose(survey)
                if not horizons:
                    break
                survey = yield from self._tend(session, horizons)
        if not self.lacks_room:
            size = reserve.size_for(survey.largest, self._settings.max_disk)
            # It grows only into room that is free, so that it never takes the store over the bound.
            if self._settings.max_disk:
                room = max(self._settings.max_disk - survey.total, 0)
                size = min(
                    size, self._root.size_of(reserve.FILE_NAME) + room - room % DISK_BLOCK_BYTES
                )
            survey.total += reserve.hold(self._root, size)
        if self._settings.max_disk:
            shares = expiry.Shares(survey)
            room = self._allowance(survey, shares) - shares.total
            self.headroom = max(room, self._settings.max_disk // 100)
        if 0 < self._settings.max_disk < survey.total:
            self.awaits_programs = bool(survey.uncited())
            self.problems.append(
                f"the store is larger than --max-disk {format_size(self._settings.max_disk)}, "
                "with saved sessions or what is kept of running programs: raise it, or use "
                "`opctl remove`"
            )

    def note(self, error: StoreError) -> None:
        self.problems.append(error.message)
        self.lacks_room |= reserve.is_out_of_room(error)

    def _tend(self, session: Folder, horizons: expiry.Horizons) -> Steps[Survey]:
        tiers = Tiers(self._now_ns, self.ledger.host_changes)
        yield from self._expire(session, horizons)
        for owner, folder, name in layout.sample_files(session):
            cuts = self.ledger.cuts.get(owner, [])
            try:
                yield from compaction.compact(folder, name, tiers, cuts, self._writer.settle)
            except StoreError as error:
                self.note(error)
            yield
        self.growth = self._writer.written_bytes + self._images.written_bytes
        survey = yield from self._survey_and_prune()
        self.problems += survey.unreadable
        self.survey = survey
        try:
            survey.total -= yield from self._compact_journal(session, tiers, survey.oldest_ns)
        except StoreError as error:  # Expiry must go on, as it may make the room for this.
            self.note(error)
        return survey

    def _survey_and_prune(self) -> Steps[Survey]:
        if not self._prunes:
            return (yield from take_survey(self._root, self.ledger.cuts, with_citations=False))
        with (
            owned.adding_sessions(self._root, waits=False) as is_held,
            self._images.pruning(self._needed_images) as prune,
        ):
            survey = yield from take_survey(self._root, self.ledger.cuts, with_citations=True)
            for digest in survey.uncited() if is_held and not survey.unreadable else ():
                if prune(digest):
                    survey.total -= survey.kept.pop(digest)
                yield
        return survey

    def _expire(self, session: Folder, horizons: expiry.Horizons) -> Steps[None]:
        """From the commit on these samples are gone, whenever their bytes follow."""
        sequence = self._writer.settle()
        cuts = yield from expiry.count_cuts(session, horizons, sequence, self.ledger)
        for cut in cuts:
            self._writer.note("expire", cut._asdict())
        if cuts:
            self._writer.commit()
        for cut in cuts:
            journal.add_cut(self.ledger.cuts, Entry("expire", 0, cut._asdict()))

    def _choose(self, survey: Survey) -> Steps[expiry.Horizons]:
        shares = expiry.Shares(survey)
        allowance = self._allowance(survey, shares)
        if shares.total <= allowance:
            return {}
        return (yield from shares.shrink_to(allowance * 9 // 10))

    def _allowance(self, survey: Survey, shares: expiry.Shares) -> int:
        """The room for what can expire."""
        max_disk = self._settings.max_disk
        # One user's running programs must not take everybody's room, nor saved sessions all of it.
        pinned = 0 if survey.unreadable else sum(survey.kept[name] for name in survey.uncited())
        fixed = survey.total - survey.overdue - shares.total - max(pinned - max_disk // 4, 0)
        return max(max_disk - fixed, max_disk // 10)

    def _compact_journal(self, session: Folder, tiers: Tiers, oldest_ns: int | None) -> Steps[int]:
        retention = self._settings.retention
        horizon_ns = self._now_ns - retention if retention else self.ledger.horizon_ns
        if horizon_ns is not None and oldest_ns is not None:
            horizon_ns = min(horizon_ns, oldest_ns)
        if self.survey is None or self.survey.unreadable:
            horizon_ns = None
        saved = yield from compact_journal(
            session, self.ledger, tiers, horizon_ns, self._writer.settle
        )
        if saved is not None:
            self._writer.adopt_journal(session)
        return saved or 0

    def _remove_drafts(self) -> Steps[None]:
        self._root.remove_drafts()
        self._images.remove_drafts()
        with self._root.folder(layout.SAMPLES) as samples:
            samples.remove(owned.DISCARDED)
        for name in layout.session_names(self._root):
            with layout.open_session(self._root, name) as session:
                session.remove_drafts()
                for owner in layout.owner_names(session):
                    with session.folder(owner) as folder:
                        folder.remove_drafts()
                    yield
