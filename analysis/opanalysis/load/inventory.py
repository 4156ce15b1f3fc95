"""Lists and checks what a session directory holds."""

from dataclasses import dataclass, field
from functools import partial

from opanalysis.archives import files
from opanalysis.load.reader import Session, parts_of, read_samples
from opanalysis.load.snapshot import Snapshot, changed, read_snapshot
from opanalysis.progress import steps
from opcore.errors import StoreError, Withheld
from opcore.store import kept, layout
from opcore.store.folder import Folder
from opcore.store.journal import Journal

_READ_ATTEMPTS = 3


@dataclass
class Summary:
    name: str
    samples: int
    size: int
    events: list[str]
    span: tuple[int, int] | None


@dataclass
class Verdict:
    files: int = 0
    problems: list[str] = field(default_factory=list)

    def add(self, other: "Verdict") -> None:
        self.files += other.files
        self.problems += other.problems


def list_sessions(session_dir: str) -> list[Summary]:
    """Sum up each session over its parts and hosts. It decodes no samples, and so stays quick."""
    summaries: dict[str, Summary] = {}
    for directory in (session_dir, *layout.host_directories(session_dir)):
        for part in read_snapshot(directory, _summarise_parts):
            known = summaries.setdefault(part.name, Summary(part.name, 0, 0, [], None))
            known.samples += part.samples
            known.size += part.size
            known.events = list(dict.fromkeys(known.events + part.events))
            ends = [*(known.span or ()), *(part.span or ())]
            known.span = (min(ends), max(ends)) if ends else None
    return [summaries[name] for name in sorted(summaries)]


def _summarise_parts(snapshot: Snapshot) -> list[Summary]:
    summaries = []
    for name in snapshot.sessions:
        with snapshot.open(name) as session:
            summaries += [_summarise(name, part) for _, part in layout.session_parts(session)]
    return summaries


def _summarise(name: str, part: Folder) -> Summary:
    journal = layout.read_journal(part)
    sizes = (folder.size_of(file) for _, folder, file in layout.sample_files(part))
    spans = journal.spans()
    events = {event["name"]: None for span in spans for event in span.on.events}
    span = (spans[0].start_ns, spans[-1].end_ns) if spans else None
    return Summary(name, _held(journal), journal.length + sum(sizes), [*events], span)


def verify(session_dir: str) -> Verdict:
    verdict = read_snapshot(session_dir, _verify_snapshot)
    for directory in layout.host_directories(session_dir):
        try:
            verdict.add(
                read_snapshot(directory, partial(_verify_snapshot, where=f" in {directory}"))
            )
        except StoreError as error:
            verdict.problems.append(error.message)
    return verdict


def _verify_snapshot(snapshot: Snapshot, where: str = "") -> Verdict:
    verdict, root = Verdict(), snapshot.root
    cited: set[str] = set()
    for name in snapshot.sessions:
        try:
            with snapshot.open(name) as session:
                for path, part in parts_of(name, session):
                    cited |= _verify_part(root.path, path + where, part, verdict)
        except StoreError as error:
            verdict.problems.append(error.message)
    for digest in steps(sorted(cited), "Checking kept files"):
        verdict.files += 1
        try:
            kept.load(root, digest)
        except Withheld:
            verdict.files -= 1
        except StoreError as error:
            if Snapshot(root).sessions != snapshot.sessions:  # It may have gone with its session.
                raise changed(root.path) from None
            verdict.problems.append(error.message)
    for problem in files.check(root.path):
        verdict.files += 1
        verdict.problems += [problem] if problem else []
    return verdict


def _verify_part(store: str, name: str, folder: Folder, verdict: Verdict) -> set[str]:
    """Returns the kept files that it cites."""
    session, found, expected = _read_balanced(store, name, folder)
    verdict.files += session.files + 1
    verdict.problems += session.problems
    if found != expected:
        verdict.problems.append(
            f"session {name}: its files hold {found:,} samples, but its journal says {expected:,}"
        )
    images = {series.image for series in session.series}
    for series in session.series:
        images.update(series.histogram.stacks.images if series.histogram.stacks else ())
    return {digest for image in images for digest in (image.symbols, image.binary) if digest}


def _read_balanced(store: str, name: str, folder: Folder) -> tuple[Session, int, int]:
    """A session, with the samples in its files and those that its journal vouches for.

    They differ also if a daemon rewrites files after the journal was read, so then try again.
    """
    for _ in range(_READ_ATTEMPTS):
        session = read_samples(store, name, folder, layout.read_journal(folder))
        found = sum(series.histogram.samples for series in session.series)
        expected = _held(session.journal)
        if found == expected or layout.read_journal(folder) == session.journal:
            break
    return session, found, expected


def _held(journal: Journal) -> int:
    accounting = journal.accounting()
    return accounting["stored"] - accounting["expired"]
