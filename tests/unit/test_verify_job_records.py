"""`opctl verify` names each damaged file of a session's job records."""

import pytest

from opanalysis.load.verification import verify
from opcore.store import job_files, layout
from opcore.store.job_record import JobRecord
from tests.support.stores import MINUTE, NOON, counts, writing


@pytest.fixture
def store(tmp_path):
    with writing(tmp_path / "store") as written:
        written.begin()
        written.flush(counts("/app", {0: 5}, job="7"))
        facts = {"host": "node1", "start_ns": NOON, "end_ns": NOON + MINUTE}
        records = [JobRecord(job=str(owner), owner=owner, **facts) for owner in (7, 8)]
        with layout.open_session(written.root, layout.CURRENT) as session:
            job_files.append(session, records)
    return tmp_path / "store"


def test_sound_job_files_are_counted(store):
    result = verify(str(store))

    # A journal and a sample file, the records of root and of each owner, the index and `complete`.
    assert (result.files, result.problems) == (7, [])


@pytest.mark.parametrize("name", ["8.jobs", "index"])
@pytest.mark.parametrize("damage", ["overwritten", "truncated"])
def test_only_the_damaged_file_is_named(store, name, damage):
    (path,) = store.rglob(name)
    data = path.read_bytes()
    path.write_bytes(data[:-40] if damage == "truncated" else data[:32].ljust(len(data), b"\xff"))

    problems = verify(str(store)).problems

    assert problems
    assert all(str(path) in problem for problem in problems)
