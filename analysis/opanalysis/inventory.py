"""Lists and checks what a session directory holds."""

from dataclasses import dataclass, field

from opanalysis.archives import files
from opanalysis.progress import steps
from opanalysis.reader import Session, read_session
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


def list_sessions(session_dir: str) -> list[Summary]:
    """From the journals alone, so that it stays quick on a large store."""
    summaries = []
    with layout.open_for_reading(session_dir) as root:
        for name in layout.session_names(root):
            with layout.open_session(root, name) as session:
                journal = layout.read_journal(session)
                sizes = (folder.size_of(file) for _, folder, file in layout.sample_files(session))
                size = journal.length + sum(sizes)
            spans = journal.spans()
            events = {event["name"]: None for span in spans for event in span.details["events"]}
            span = (spans[0].start_ns, spans[-1].end_ns) if spans else None
            summaries.append(Summary(name, _held(journal), size, [*events], span))
    return summaries


def verify(session_dir: str) -> Verdict:
    verdict = Verdict()
    cited: set[str] = set()
    with layout.open_for_reading(session_dir) as root:
        for name in layout.session_names(root):
            try:
                cited |= _verify_session(root, name, verdict)
            except StoreError as error:
                verdict.problems.append(error.message)
        for digest in steps(sorted(cited), "Checking kept files"):
            verdict.files += 1
            try:
                kept.load(root, digest)
            except Withheld:
                verdict.files -= 1
            except StoreError as error:
                verdict.problems.append(error.message)
    for problem in files.check(session_dir):
        verdict.files += 1
        verdict.problems += [problem] if problem else []
    return verdict


def _verify_session(root: Folder, name: str, verdict: Verdict) -> set[str]:
    """Returns the kept files that it cites."""
    session, found, expected = _read_balanced(root, name)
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


def _read_balanced(root: Folder, name: str) -> tuple[Session, int, int]:
    """A session, with the samples in its files and those that its journal vouches for.

    They differ also if a daemon rewrites files after the journal was read, so then try again.
    """
    for _ in range(_READ_ATTEMPTS):
        session = read_session(root, name)
        found = sum(series.histogram.samples for series in session.series)
        expected = _held(session.journal)
        if found == expected:
            break
        with layout.open_session(root, name) as folder:
            if layout.read_journal(folder) == session.journal:
                break
    return session, found, expected


def _held(journal: Journal) -> int:
    accounting = journal.accounting()
    return accounting["stored"] - accounting["expired"]
