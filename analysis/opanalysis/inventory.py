"""Lists and checks what a session directory holds."""

from dataclasses import dataclass, field

from opanalysis.archives import files
from opanalysis.progress import steps
from opanalysis.reader import Session, open_session, parts_of, read_samples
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
    """Sum up each session over its parts and hosts. It decodes no samples, and so stays quick."""
    summaries: dict[str, Summary] = {}
    for directory in (session_dir, *layout.host_directories(session_dir)):
        with layout.open_for_reading(directory) as root:
            for name in layout.session_names(root):
                summary = summaries.setdefault(name, Summary(name, 0, 0, [], None))
                with layout.open_session(root, name) as session:
                    for _, part in layout.session_parts(session):
                        _add_part(summary, part)
    return [summaries[name] for name in sorted(summaries)]


def _add_part(summary: Summary, part: Folder) -> None:
    journal = layout.read_journal(part)
    summary.samples += _held(journal)
    sizes = (folder.size_of(file) for _, folder, file in layout.sample_files(part))
    summary.size += journal.length + sum(sizes)
    for span in journal.spans():
        names = (event["name"] for event in span.details["events"])
        summary.events = list(dict.fromkeys([*summary.events, *names]))
        start_ns, end_ns = summary.span or (span.start_ns, span.end_ns)
        summary.span = min(start_ns, span.start_ns), max(end_ns, span.end_ns)


def verify(session_dir: str) -> Verdict:
    verdict = Verdict()
    _verify_directory(session_dir, verdict)
    for directory in layout.host_directories(session_dir):
        try:
            _verify_directory(directory, verdict, f" in {directory}")
        except StoreError as error:
            verdict.problems.append(error.message)
    return verdict


def _verify_directory(session_dir: str, verdict: Verdict, where: str = "") -> None:
    cited: set[str] = set()
    with layout.open_for_reading(session_dir) as root:
        for name in layout.session_names(root):
            try:
                with open_session(root, name) as session:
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
                verdict.problems.append(error.message)
    for problem in files.check(session_dir):
        verdict.files += 1
        verdict.problems += [problem] if problem else []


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
