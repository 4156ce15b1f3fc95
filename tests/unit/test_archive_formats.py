"""Archives of each format open whole. Mend the reader, never a fixture."""

import pickle
import shutil
from pathlib import Path

import pytest

import opanalysis.load.scheduling  # noqa: F401 - it registers how histograms are pickled
import opctl
from opanalysis.archives.adding import add_files
from opanalysis.archives.mirror import write_mirror
from opanalysis.archives.writing import write_archive
from opanalysis.load.results import Request, merge_results
from opanalysis.load.selection import Selection
from opanalysis.load.source_reader import read_sources
from opanalysis.load.sources import find_sources, open_archive
from opanalysis.load.verification import verify
from opanalysis.loading import read_dataset
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.frames import SymbolicFunction
from opcore.model.images import ANON_IMAGE, SOURCE_BUILD, Image
from tests.support.programs import run
from tests.support.stores import stacks, writing

FIXTURES = Path(__file__).parents[1] / "fixtures"
PYTHON = "/opt/made-up/python"
SCRIPT = Image("/opt/made-up/solve.py", SOURCE_BUILD + "5c" * 32)
RELAX = SymbolicFunction(SCRIPT, "Grid.relax", 10)
KERNEL = SymbolicFunction(Image(ANON_IMAGE), "jitted_kernel")
# The samples of each thread name and stack, with native frames by their image's path.
EXPECTED = {
    ("main", (PYTHON, 0x104), (RELAX, 12), (PYTHON, 0x210)): 30,
    ("worker-1", (PYTHON, 0x104), (RELAX, 14), (KERNEL, 0), (PYTHON, 0x220)): 12,
}


def write_store(path):
    """Write the made-up store from which archive-2.tar.zst was made."""
    with writing(path) as store:
        python = store.image(PYTHON, [(0x100, 0x100, "main"), (0x200, 0x100, "evaluate")])
        store.begin()
        series = {}
        for thread, ((name, *frames), samples) in enumerate(EXPECTED.items(), 700):
            stack = tuple((python if code == PYTHON else code, at) for code, at in frames)
            series |= stacks({stack: samples}, pid=700, thread=thread, thread_name=name)
        store.flush(series, lost=3)
    return path


def dataset_of(path):
    warnings = []
    symbolizer = Symbolizer(Search(), warnings)
    return read_dataset(find_sources(path), [], Selection(), symbolizer, warnings)


def stacks_of(series):
    return {
        (
            one.key.thread_name,
            *((code.path if isinstance(code, Image) else code, at) for code, at in frames),
        ): samples
        for one in series
        for (_, frames), (samples, _) in one.histogram.stacks.counts().items()
    }


def files_of(archive):
    source = open_archive(str(archive))
    paths = filter(Path.is_file, Path(source.path).rglob("*"))
    return {str(path.relative_to(source.path)): path.read_bytes() for path in paths}


def test_archive_of_format_2_opens():
    source = open_archive(str(FIXTURES / "archive-2.tar.zst"))

    dataset, checked = dataset_of(source.path), verify(source.path)

    assert stacks_of(dataset.series) == EXPECTED
    assert dataset.coverage.accounting()["lost"] == 3
    assert (checked.files, checked.problems) == (3, [])
    rows = opctl.load(source.path, by="thread,symbol").rows("thread,symbol", inclusive=False)
    assert [(row["thread_name"], row["symbol"], row["samples"]) for row in rows] == [
        ("main", "Grid.relax", 30),
        ("worker-1", "jitted_kernel", 12),
    ]


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_archive, "out"), (write_archive, "out.tar.zst"), (write_mirror, "tree")],
)
def test_thread_names_and_symbolic_frames_survive_an_archive(tmp_path, write, name):
    dataset = dataset_of(write_store(tmp_path / "store"))

    write(dataset, str(tmp_path / name))

    assert stacks_of(opctl.load(archive=tmp_path / name).series) == EXPECTED
    assert files_of(tmp_path / name)["archive.json"] == b'{"format": 2}\n'
    assert [warning for warning in dataset.warnings if PYTHON not in warning] == []


def test_thread_names_and_symbolic_frames_survive_the_way_back_from_a_worker(tmp_path):
    request = Request([], Selection(values={}))
    result = read_sources(request, find_sources(write_store(tmp_path / "store")))

    merged = merge_results(request, [pickle.loads(pickle.dumps(result))])

    assert stacks_of(merged.aggregated.series()) == EXPECTED


def test_adding_through_a_symlink_leaves_an_archive_of_format_1_whole(tmp_path):
    archive = Path(shutil.copy(FIXTURES / "archive-1.tar.zst", tmp_path))
    (link := tmp_path / "link.tar.zst").symlink_to(archive)
    before, rows = files_of(archive), opctl.load(archive=archive).rows("image,symbol")
    (source := tmp_path / "xhpl.c").write_text("int main(void) { return 0; }\n")
    run("cc", "-g", f"-Wl,--build-id=0x{'b1' * 20}", "-o", tmp_path / "xhpl", source)

    add_files(str(link), [str(tmp_path / "xhpl")])

    after = files_of(archive)
    (added,) = after.keys() - before.keys()
    assert after.pop(added) == (tmp_path / "xhpl").read_bytes()
    assert after == before
    assert before["archive.json"] == b'{"format": 1}\n'
    assert opctl.load(archive=link).rows("image,symbol") == rows
    assert link.is_symlink()
