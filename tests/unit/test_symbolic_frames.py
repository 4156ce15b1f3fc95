"""Symbolic frames and thread names, from the tree of stacks to a compacted store."""

import os

import pytest
import zstandard

from opcore.errors import AccessDenied
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import ANON_IMAGE, SOURCE_BUILD, Image
from opcore.model.keys import Key
from opcore.model.stacks import ARC, TRUNCATED, WHOLE, Stacks
from opcore.store import blocks, journal, layout, samplefile
from opcore.store.expansion import ExpansionBudget
from opcore.store.merging import Merger
from opcore.store.samplefile import SampleFile
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.maintenance.tiers import HOUR_NS as HOUR
from opctld.server.user_view import UserView
from tests.support.maintenance import keep, maintain, maintained, sound
from tests.support.stores import MINUTE, NOON, PERIOD, stacks

PYTHON, BLAS = Image("/python", "aa" * 20), Image("/blas", "bb" * 20)
SCRIPT = Image("/run.py", SOURCE_BUILD + "cc" * 32)
MAIN, STEP = SymbolicFunction(SCRIPT, "main", 1), SymbolicFunction(SCRIPT, "st\udce9p", 20)
JITTED = SymbolicFunction(Image(ANON_IMAGE), "Hot.loop")
DEEP = (PYTHON, 1), (MAIN, 5), (STEP, 21), (PYTHON, 2), (BLAS, 3)
OUTERMOST = (JITTED, 0), (BLAS, 3)
NATIVE = (PYTHON, 1), (BLAS, 3)
KEY = Key("cpu-clock", "/python")


def tree(*frames):
    made = Stacks()
    for one in frames:
        made.add_stack(one, 1, 10)
    return made


def samples_of(made):
    return {frames: samples for (_, frames), (samples, _) in made.counts().items()}


def series_of(*frames):
    histogram = Histogram([(3, len(frames), 10 * len(frames))])
    histogram.stacks = tree(*frames)
    return histogram


def block_of(data):
    start = blocks.preamble(samplefile.MAGIC)
    return blocks.scan(start + data, samplefile.MAGIC, "").blocks[0]


def test_functions_differ_by_file_name_and_first_line_and_frames_by_line():
    functions = [STEP, STEP._replace(first_line=30), STEP._replace(image=Image("/other.py")), MAIN]
    frames = [((function, line), (BLAS, 3)) for function in functions for line in (21, 22)]
    total = tree(*frames)

    total.add(tree(*reversed(frames)))
    total.add(total)

    assert samples_of(total) == dict.fromkeys(frames, 4)
    assert (total.has_symbolic_frames, tree(NATIVE).has_symbolic_frames) == (True, False)
    assert set(total.images) == {SCRIPT, Image("/other.py"), BLAS}


def test_renaming_changes_a_functions_image_and_merges_what_becomes_equal():
    moved = Image("/moved.py", SCRIPT.build)
    made = tree(((MAIN, 5), (BLAS, 3)), ((MAIN._replace(image=moved), 5), (BLAS, 3)))

    renamed = made.renamed(lambda image: {moved: SCRIPT}.get(image, image))

    assert samples_of(renamed) == {((MAIN, 5), (BLAS, 3)): 2}


def test_stacks_through_a_source_file_are_selected_whole():
    made = tree(DEEP, OUTERMOST, NATIVE)

    assert samples_of(made.through(lambda image: image == SCRIPT)) == {DEEP: 1}
    assert samples_of(made.through(lambda image: image == PYTHON)) == {DEEP: 1, NATIVE: 1}


def test_merged_series_come_back_from_their_block():
    merger, named = Merger(), KEY._replace(thread_name="w\udcf6rker")
    merger.add(KEY, series_of(DEEP, NATIVE), {})
    merger.add(KEY, series_of(OUTERMOST, DEEP), {})
    merger.add(named, series_of(DEEP), {})

    (data,) = merger.blocks(1, NOON, MINUTE)

    assert dict(samplefile.decode_counts(block_of(data), is_strict=True)) == {
        KEY: series_of(DEEP, DEEP, NATIVE, OUTERMOST),
        named: series_of(DEEP),
    }


@pytest.mark.parametrize("root", [WHOLE, TRUNCATED, ARC])
def test_stack_cannot_end_in_a_symbolic_frame(root):
    native = Stacks()
    native.add_stack(NATIVE, 1, 10, root)

    with pytest.raises(ValueError, match="ends in a symbolic frame"):
        Stacks().add_stack([(PYTHON, 1), (MAIN, 5)], 1, 10, root)
    with pytest.raises(ValueError, match="ends in a symbolic frame"):
        Stacks.decode(native.encode({}), [PYTHON, MAIN])


def with_function(**fields):
    content = block_of(samplefile.encode_counts(1, NOON, MINUTE, {KEY: series_of(DEEP)})).content()
    content["images"][1] |= fields
    return blocks.encode_block(samplefile.COUNTS_BLOCK, 1, content, NOON, MINUTE)


@pytest.mark.parametrize(
    "fields", [{"function": "text"}, {"function": None}, {"first_line": -1}, {"first_line": b"1"}]
)
def test_malformed_function_costs_its_block(fields):
    data = samplefile.encode_start(BLAS, 1) + with_function(**fields)
    file = SampleFile.parse(data, "file", journal.EVERYTHING)

    assert list(file.series()) == []
    assert "malformed function" in file.damage[0]


def test_function_with_a_later_key_is_read_but_never_rewritten():
    block = block_of(with_function(column=7))

    assert samplefile.decode_counts(block) == [(KEY, series_of(DEEP))]
    with pytest.raises(ValueError, match="later opctl"):
        samplefile.decode_counts(block, is_strict=True)


def test_writer_stays_within_the_expansion_ratio_and_a_reader_enforces_it():
    frames = [((MAIN._replace(name="x" * 100_000, first_line=n), 1), (BLAS, 3)) for n in range(9)]
    written = block_of(samplefile.encode_counts(1, NOON, MINUTE, {KEY: series_of(*frames)}))
    bomb = written._replace(codec=1, payload=zstandard.compress(written.payload))

    decoded = samplefile.decode_counts(written._replace(budget=ExpansionBudget(0)))

    assert decoded == [(KEY, series_of(*frames))]
    with pytest.raises(ValueError, match="expands past the limit"):
        samplefile.decode_counts(bomb._replace(budget=ExpansionBudget(0)))


def test_they_age_and_expire_with_their_samples_and_keep_what_they_refer_to(tmp_path):
    with maintained(tmp_path) as store:
        function = SymbolicFunction(keep(store, "/kept.py", 10), "f", 1)
        old, new = ((function, 2), (BLAS, 3)), DEEP
        for start, frames in [(0, old), (MINUTE, old), (2 * DAY, new), (2 * DAY + MINUTE, new)]:
            series = stacks({frames: 1}, start=NOON + start, app="/python", thread_name="one")
            store.flush(series, at=NOON + start + MINUTE // 2)

        def stored():
            return [
                (one.duration_ns, one.key.thread_name, one.histogram.stacks.counts())
                for one in sound(store.path).series
            ]

        maintain(store, NOON + 4 * DAY, retention="9d")
        merged = [(HOUR, "one", {(WHOLE, frames): (2, 2 * PERIOD)}) for frames in (old, new)]
        assert (stored(), len(os.listdir(store.path / "images"))) == (merged, 1)

        maintain(store, NOON + 4 * DAY, retention="3d")
        assert (stored(), os.listdir(store.path / "images")) == (merged[1:], [])


def test_user_gets_their_own_frames_and_the_symbols_of_those_alone(tmp_path):
    with maintained(tmp_path) as store:
        image = store.image("/jit.so", [(0, 16, "f")])
        frames = (SymbolicFunction(image, "f"), 0), (BLAS, 3)
        store.flush(
            stacks({frames: 1}, owner=7, app="/a") | stacks({DEEP: 1}, owner=8, app="/python")
        )
        view, name = UserView(store.root), samplefile.file_name(BLAS)
        handle = view.open_session(7, layout.CURRENT)

        with open(view.open_file(7, handle, name), "rb") as passed:
            file = SampleFile.parse(passed.read(), name, journal.EVERYTHING)
        ((block, _, histogram),) = file.series()

        assert samples_of(histogram.stacks) == {frames: 1}
        os.close(view.open_symbols(7, handle, name, block.position, image.symbols))
        with pytest.raises(AccessDenied):
            view.open_symbols(8, handle, name, block.position, image.symbols)
