"""Long names of C++ can be told apart, read, copied and found."""

import pytest

from opanalysis.exports.html.labels import distinct_labels
from tests.support.graphs import named_stacks, places
from tests.support.stores import writing

UNITS = "llvm::Function", "llvm::Module", "llvm::Loop"
RUN = (
    "llvm::PassManager<{0}, llvm::AnalysisManager<{0}>>::run({0}&, "
    + 5 * "llvm::Preserved&, "
    + "int)"
)
LONG = "clang::" + "::".join(["SomeNestedNamespace"] * 12) + "::visitTheEnd(int)"
NAMES = [*map(RUN.format, UNITS), LONG]


@pytest.fixture
def page(open_page, tmp_path):
    with writing(tmp_path / "store") as store:
        at = places(store, {"/opt/app": ["main", *NAMES]})
        store.begin()
        store.flush(named_stacks(at, {("main", name): 9 - n for n, name in enumerate(NAMES)}))
    return open_page(
        tmp_path / "store",
        width=1366,
        height=768,
        permissions=["clipboard-read", "clipboard-write"],
    )


def test_rows_have_distinct_labels_and_none_is_cut(page):
    assert list(page.table()) == [
        *(f"llvm::PassManager<...>::run(...) [with {unit}]" for unit in UNITS),
        LONG,
        "main",
    ]
    is_cut = "(cells) => cells.some((cell) => cell.scrollWidth > cell.clientWidth)"
    assert not page.tab.locator("#symbols td.widest").evaluate_all(is_cut)


def test_whole_name_can_be_read_and_copied(page):
    page.tab.locator("#symbols tr", has_text="llvm::Module").click()
    page.click("Copy name")

    assert page.text("#selection .name") == NAMES[1]
    assert page.is_in_view("#selection")
    assert page.tab.evaluate("navigator.clipboard.readText()") == NAMES[1]


def test_narrow_box_keeps_the_end_of_its_name(page):
    drawn = page.drawn_texts(lambda: page.click("Light or dark"))

    (ending,) = (text for text in drawn if "visitTheEnd" in text)
    assert ending.startswith("…")
    assert ending.endswith("Namespace::visitTheEnd")
    assert len({text for text in drawn if "[with llvm::" in text}) == len(UNITS)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("PassManager<...>::run", 3),
        ("passmanager<…>::run(...) [with llvm::Loop]", 1),
        ("…Manager<...>::run [with llvm::Loop]", 1),
        ("AnalysisManager<llvm::Module>>", 1),
        ("run<...>PassManager", 0),
    ],
)
def test_search_finds_a_name_as_it_is_shown(page, query, count):
    page.tab.get_by_label("Search").fill(query)

    assert len(page.table()) == count


def test_names_that_differ_in_any_way_get_different_labels():
    arguments = "A, B", "A, C", "D, B", "A*, B", "A&, B", "A, B, B", "A,B", "A, B>::x<A"
    names = [f"{'n' * 80}::f<{one}>(int)" for one in arguments]

    labels = distinct_labels([*names, "main"])

    assert len(set(labels.values())) == len(names) + 1
    assert labels[names[2]] == f"{'n' * 80}::f<...>(int) [with D]"
    assert labels["main"] == "main"
