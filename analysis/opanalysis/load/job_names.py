"""Finds the jobs that users mean by the names that they type, and the names to show for jobs.

A job is stored under its ID, which every node knows. A name such as `4711_3` is known only where
the owner had a process, so it is looked up in the records of all nodes before any sample is read.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from opanalysis.dimensions import user_name
from opanalysis.load.job_inventory import take_inventories
from opanalysis.load.job_records import is_selected
from opanalysis.load.reused_ids import Job, Reused, find_reused, job_of
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source
from opanalysis.series import Series
from opanalysis.times import format_local
from opcore.errors import UsageError
from opcore.jobs import family_of, is_family, job_of_step, plain_id
from opcore.store.job_record import JobRecord


def with_job_ids(selection: Selection, sources: list[Source], sessions: list[str]) -> Selection:
    """Return the selection with the IDs of its jobs in place of their names."""
    if "job" not in selection.values or selection.job_names:
        return selection
    typed = {plain_id(str(name)) for name in selection.values["job"]}
    names = {name for name in typed if not name.isdigit()}
    asked = names | set(filter(None, map(job_of_step, names)))
    records = _records(selection, sources, sessions, asked) if names else []
    ids: dict[str, set[str]] = {}
    steps: set[str] = set()
    for name in typed:
        ids[name] = found = _ids_of(name, records)
        if not found and (job := job_of_step(name)):
            numbers = _ids_of(job, records) or {job}
            steps |= {number + name.removeprefix(job) for number in numbers}
            # Where no record says, it may also be an ID with a dot, as those of PBS are.
            ids[name] = {*numbers, name}
        elif not found:
            ids[name] = {name}
    whole = {job for name in typed - steps for job in ids[name] if not job_of_step(name)}
    return selection._replace(
        values={**selection.values, "job": {job for jobs in ids.values() for job in jobs}},
        steps=frozenset(step for step in steps if job_of_step(step) not in whole),
        job_names=ids,
    )


def _records(
    selection: Selection, sources: list[Source], sessions: list[str], names: set[str]
) -> list[JobRecord]:
    """Return the records that go by these names. The index has none for a whole array."""
    values: dict[str, set[object]] = {} if any(map(is_family, names)) else {"job": {*names}}
    stores = [*sources, *(one.alternative for one in sources if one.alternative)]
    inventories = take_inventories(stores, sessions, selection._replace(values=values))
    return [record for inventory in inventories for record in inventory.records]


def _ids_of(name: str, records: list[JobRecord]) -> set[str]:
    if is_family(name):
        return {one.job for one in records if one.job and family_of(one.name or "") == name}
    if name.isdigit() or any(record.job == name for record in records):
        return {name}
    found = {one.job: one for one in records if one.job and name in one.other_names}
    if len(found) > 1:
        listed = ", ".join(f"{job} ({_whose(found[job])})" for job in sorted(found)[:8])
        raise UsageError(f"several jobs go by {name}: {listed}", hint="give the number of one")
    return set(found)


def _whose(record: JobRecord) -> str:
    return f"{user_name(record.owner)}, from {format_local(record.start_ns)}"


def choose_among(records: Iterable[JobRecord], selection: Selection) -> Reused:
    """Return the jobs that share an ID. Of an ID that was asked for, the latest alone is wanted."""
    reused = find_reused(records)
    if selection.any_job:
        return reused
    for number in reused.keys() & selection.values.get("job", ()):
        jobs = reused[number]
        chosen = max(reversed(jobs), key=lambda job: _fit(job, selection))
        reused[number] = [job._replace(is_wanted=job is chosen) for job in jobs]
    return reused


def _fit(job: Job, selection: Selection) -> tuple[bool, bool]:
    names = {*job.names, *filter(None, map(family_of, job.names))}
    return _is_selected(job, selection), not names.isdisjoint(selection.job_names)


def _is_selected(job: Job, selection: Selection) -> bool:
    return any(is_selected(job.whole.replace(host=host), selection) for host in job.hosts)


def warnings_of(selection: Selection, names: dict[str, str]) -> Iterator[str]:
    """Yield a warning for each number that was typed, and that stands for more than was read."""
    for number in filter(str.isdigit, sorted(selection.job_names)):
        jobs = [job for job in selection.reused.get(number, ()) if _is_selected(job, selection)]
        if others := [job.whole for job in jobs if not job.is_wanted]:
            last = others[-1]
            end = format_local(last.end_ns + 10**9)
            yield (
                f"the number {number} has been used again, and this is its latest job; for the "
                f"one before ({_whose(last)}), add --until '{end}'"
            )
        family = family_of(names.get(number, ""))
        if family and family.rstrip("_+*[]") == number:
            yield f"job {number} is only {names[number]}; --job '{family}' selects all of them"


def names_of(records: Iterable[JobRecord]) -> dict[str, str]:
    """Return the name of each ID that has one. A name that two jobs claim is given to neither."""
    names = {record.job: record.name for record in records if record.job and record.name}
    claims = Counter(names.values())
    return {job: name for job, name in names.items() if claims[name] == 1}


def named(series: list[Series], names: dict[str, str]) -> list[Series]:
    if not names:
        return series
    return [one._replace(job_name=one.job_name or names.get(one.key.job or "")) for one in series]


def label_of(record: JobRecord, reused: Reused, names: dict[str, str]) -> str | None:
    """Return the `job` of the series that a record accounts for."""
    job = job_of(record, reused)
    return job.label if job else names.get(record.job or "", record.job)
