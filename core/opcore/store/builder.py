"""Writes a whole session at once, for an import or an archive."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.store import blocks, job_files, journal, layout, samplefile
from opcore.store.entries import Close, Entry, Flush, Off, On
from opcore.store.job_record import JobRecord
from opcore.store.merging import Merger

_SEQUENCE = 1  # The whole session is one flush.


class SessionBuilder:
    """Builds a session in a private folder. Whoever publishes that folder syncs it.

    `stored` has the number of samples of each image.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pending: dict[tuple[int | None, Image], dict[tuple[int, int], Merger]] = {}
        self._jobs: list[JobRecord] = []
        self._files_of_jobs: dict[str, set[tuple[int | None, Image]]] = defaultdict(set)
        self.stored: Counter[Image] = Counter()
        os.makedirs(folder, exist_ok=True)

    def add(
        self,
        owner: int | None,
        image: Image,
        start_ns: int,
        duration_ns: int,
        key: Key,
        histogram: Histogram,
        jit_names: Mapping[int, str] | None = None,
        *,
        copies: bool = True,
    ) -> None:
        """Add a series. Unless it `copies`, the caller must not use the histogram again."""
        slices = self._pending.setdefault((owner, image), defaultdict(Merger))
        merger = slices[start_ns, duration_ns]
        (merger.add if copies else merger.take)(key, histogram, dict(jit_names or {}))
        self.stored[image] += histogram.samples
        if key.job is not None:
            self._files_of_jobs[key.job].add((owner, image))

    def add_job(self, record: JobRecord) -> None:
        """Add a job record. It is stored with the `files` that hold its samples in this session."""
        self._jobs.append(record)

    def flush(self) -> None:
        """Write what has been added, which frees its memory."""
        for (owner, image), slices in self._pending.items():
            folder = f"{self._folder}/{layout.owner_folder(owner)}"
            os.makedirs(folder, exist_ok=True)
            with open(f"{folder}/{samplefile.file_name(image)}", "ab") as file:
                if not file.tell():
                    file.write(samplefile.encode_start(image, _SEQUENCE))
                for when in sorted(slices):
                    file.writelines(slices[when].blocks(_SEQUENCE, *when))
        self._pending.clear()

    def finish(self, entries: Iterable[Entry]) -> None:
        """Write the rest of the samples, the job records, and a journal of these entries."""
        self.flush()
        for path, data in job_files.encode_files(map(self._with_files, self._jobs)).items():
            os.makedirs(os.path.dirname(f"{self._folder}/{path}"), exist_ok=True)
            with open(f"{self._folder}/{path}", "wb") as file:
                file.write(data)
        with open(f"{self._folder}/{journal.FILE_NAME}", "wb") as file:
            file.write(blocks.preamble(journal.MAGIC))
            file.writelines(journal.encode_entry(entry, _SEQUENCE) for entry in entries)

    def finish_as_one_span(
        self, on: On, end_ns: int, counters: Mapping[str, int] | None = None
    ) -> None:
        """Finish a session that ran from `on` to `end_ns`. `counters` tell of unstored samples."""
        flush = Flush(time_ns=end_ns, counters={**(counters or {}), "stored": self.stored.total()})
        self.finish([on, flush, Off(time_ns=end_ns), Close(time_ns=end_ns)])

    def _with_files(self, record: JobRecord) -> JobRecord:
        if record.job is None:  # A recording's samples are the whole session.
            return record.replace(files=None)
        files = (
            f"{layout.owner_folder(owner)}/{samplefile.file_name(image)}"
            for owner, image in self._files_of_jobs[record.job]
        )
        return record.replace(files=sorted(files))
