"""Finds the jobs that users mean by the names that they type, and the names to show for jobs.

A job is stored under its ID, which every node knows. A name such as `4711_3` is known only where
the owner had a process, so it is looked up in the records of all nodes before any sample is read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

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
from opcore.units import SECOND_NS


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
        ids[name] = found = _ids_of(name, records, selection)
        if not found and (job := job_of_step(name)):
            numbers = _ids_of(job, records, selection) or {job}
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


def _ids_of(name: str, records: list[JobRecord], selection: Selection) -> set[str]:
    if is_family(name):
        members = [one for one in records if family_of(one.name or one.job or "") == name]
        if not selection.any_job:  # A listing sums nothing.
            _require_one_submission(name, [one for one in members if one.is_measured])
        return {one.job for one in members if one.job}
    if name.isdigit() or any(record.job == name for record in records):
        return {name}
    found = {one.job: one for one in records if one.job and name in one.other_names}
    if len(found) > 1:
        listed = ", ".join(f"{job} ({_whose(found[job])})" for job in sorted(found)[:8])
        raise UsageError(f"several jobs go by {name}: {listed}", hint="give the number of one")
    return set(found)


def _require_one_submission(family: str, members: list[JobRecord]) -> None:
    """Refuse to sum two arrays of one number, or an array and another user's claim to be of it."""
    if len({one.owner for one in members if one.owner}) > 1 or find_reused(members):
        raise UsageError(
            f"{family} stands for jobs that were not submitted together",
            hint=f"choose with --user, --since or --until; `opctl jobs --job '{family}'` lists all",
        )


def _whose(record: JobRecord) -> str:
    return f"{user_name(record.owner)}, from {format_local(record.start_ns)}"


def goes_by(typed: str, number: str, other_names: Iterable[str]) -> bool:
    """Whether what was typed means the job with this ID and these names, or a step of it."""
    names = {number, *other_names}
    names |= set(filter(None, map(family_of, names)))
    return typed in names or job_of_step(typed) in names


def choose_among(records: Iterable[JobRecord], selection: Selection) -> Reused:
    """Return the jobs that share an ID. Of those that go by a name, only the latest is wanted.

    A listing wants all that go by it.
    """
    reused = find_reused(records)
    for number, jobs in reused.items():
        wanted: set[int] = set()
        for typed in (typed for typed, ids in selection.job_names.items() if number in ids):
            fits = [(_is_selected(j, selection), goes_by(typed, number, j.names)) for j in jobs]
            best = [index for index, fit in enumerate(fits) if fit == max(fits)]
            wanted.update(best if selection.any_job else best[-1:])
        if wanted:
            reused[number] = [job._replace(is_wanted=at in wanted) for at, job in enumerate(jobs)]
    return reused


def _is_selected(job: Job, selection: Selection) -> bool:
    return any(is_selected(job.whole.replace(host=host), selection) for host in job.hosts)


def warnings_of(selection: Selection, names: dict[str, str]) -> Iterator[str]:
    """Yield a warning for each name that was typed, and that stands for more than was read."""
    for typed, ids in sorted(selection.job_names.items()):
        others = [
            job.whole
            for number in sorted(ids)
            for job in selection.reused.get(number, ())
            if not job.is_wanted and _is_selected(job, selection)
            if goes_by(typed, number, job.names)
        ]
        if others:
            last = others[-1]
            name = typed if typed == last.job else job_of_step(typed) or typed
            end = format_local(last.end_ns + SECOND_NS)
            yield (
                f"the {'number' if name.isdigit() else 'name'} {name} has been used again, and "
                f"this is its latest job; for the one before ({_whose(last)}), add --until '{end}'"
            )
        family = family_of(names.get(typed, ""))
        if family and family.rstrip("_+*[]") == typed:
            yield f"job {typed} is only {names[typed]}; --job '{family}' selects all of them"


def disputed_names(records: Iterable[JobRecord]) -> set[str]:
    """Return the names that several IDs claim. None of those jobs is shown under one."""
    claims = {(record.job, record.name) for record in records if record.job}
    return {name for name, count in Counter(n for _, n in claims if n).items() if count > 1}


def names_of(records: Collection[JobRecord]) -> dict[str, str]:
    """Return the name of each ID that has an undisputed one."""
    disputed = disputed_names(records)
    names = {record.job: record.name for record in records if record.job and record.name}
    return {job: name for job, name in names.items() if name not in disputed}


def named(series: list[Series], names: dict[str, str]) -> list[Series]:
    if not names:
        return series
    return [one._replace(job_name=one.job_name or names.get(one.key.job or "")) for one in series]


def label_of(record: JobRecord, reused: Reused, names: dict[str, str]) -> str | None:
    """Return the `job` of the series that a record accounts for."""
    job = job_of(record, reused)
    return job.label if job else names.get(record.job or "", record.job)
