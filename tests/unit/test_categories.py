"""`report --by category`, on stacks whose categories are known, and a site's own rules."""

import pytest

import opctl
from opanalysis import categories, category_rules
from opanalysis.frames import TRUNCATED_FRAME, Frame
from opcore.errors import UsageError
from tests.support.command import Opctl
from tests.support.verdicts import Job, write_jobs

SITE_RULE = '[[rule]]\ncategory = "math"\nimages = ["libhelper*"]  # Größe\n'


def category_of(*frames):
    """Each frame is IMAGE:FUNCTION, the outermost first."""
    pairs = (frame.split(":", 1) for frame in reversed(frames))
    return categories.category_of([Frame(function, image) for image, function in pairs])


@pytest.mark.parametrize(
    ("stack", "category"),
    [
        ("solve", "application"),
        ("strlen", "application"),
        ("help", "application"),
        ("poll_queue", "mpi"),
        ("spin", "threading"),
        ("dgemm_", "math"),
        ("malloc", "memory"),
        ("handle_mm_fault", "memory"),
        ("vfs_write", "io"),
        ("schedule", "kernel"),
        ("main;MPI_Allreduce;poll_queue;sched_yield;do_syscall_64;schedule", "mpi"),
        ("main;MPI_Allreduce;help;memcpy", "mpi"),
        ("main;MPI_Allreduce;write;vfs_write", "mpi"),
        ("main;MPI_Allreduce;help;reduce", "application"),
        ("main;MPI_File_write;MPI_Allreduce;poll_queue", "io"),
        ("main;GOMP_parallel;step._omp_fn.0", "application"),
        ("main;GOMP_parallel;step._omp_fn.0;strlen", "application"),
        ("main;GOMP_parallel;spin;do_syscall_64;schedule", "threading"),
        ("main;dgemm_;GOMP_parallel;dgemm_", "math"),
        ("main;dgemm_;help", "math"),
        ("main;dgemm_;sched_yield;do_syscall_64", "threading"),
        ("main;dgemm_;MPI_Allreduce;poll_queue", "mpi"),
        ("main;log_line;write;do_syscall_64", "io"),
        ("main;solve;do_syscall_64;schedule", "kernel"),
    ],
)
def test_report_and_summary_give_a_stack_its_category(tmp_path, stack, category):
    profile = opctl.load(write_jobs(tmp_path / "store", Job(cpus=1).run(stack, 1)))

    assert [(row["category"], row["percent"]) for row in profile.rows("category")] == [
        (category, 100)
    ]
    assert profile.summary()["seconds"][category] == pytest.approx(600)


def test_static_library_keeps_its_nameless_parts_and_names_alike_do_not_mislead():
    assert category_of("/app:main", "/app:PMPI_Wait", "/app:poll") == "mpi"
    assert category_of("/app:main", "/app:dgemm_", "/app:inner") == "math"
    for function in ("MPIFFT", "mpi_setup_", "opal_table", "read_input", "free_energy"):
        assert category_of(f"/app:{function}") == "application"
    assert category_of("/lib/libmpirical.so:f") == "application"
    assert category_of("/site/libomp-8fe85495.so:libomp-8fe85495.so+0x10") == "threading"
    assert category_of("/lib/libc.so.6:_int_malloc.constprop.0 [malloc.c]") == "memory"
    assert category_of("[unknown]:[unknown]+0x1") == "unknown"
    assert categories.category_of([Frame("f", "/lib/libmpi.so"), TRUNCATED_FRAME]) == "mpi"


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.encode("utf-16"),
    ],
)
def test_own_rules_come_first_however_the_file_is_saved(tmp_path, monkeypatch, encode):
    (tmp_path / "rules.toml").write_bytes(encode(SITE_RULE))
    monkeypatch.setenv("OPCTL_CATEGORIES", str(tmp_path / "rules.toml"))
    cli = Opctl(write_jobs(tmp_path / "store", Job().run("help", 1).run("solve", 3)))

    rows = cli.json("report", "--by", "category")["rows"]

    assert {row["category"]: row["percent"] for row in rows} == {"application": 75, "math": 25}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SITE_RULE.replace("math", "maths"), "did you mean math"),
        (SITE_RULE.replace("images", "image"), "did you mean images"),
        (SITE_RULE.replace("[[rule]]", "[rule]"), "other than rules"),
        (SITE_RULE.replace('"math"', "math"), "line 2"),
        (SITE_RULE.replace('"libhelper*"', "3"), "not a list of globs"),
        (SITE_RULE + 'kernel = "yes"', "not true or false"),
        ('[[rule]]\ncategory = "io"', "would match all code"),
    ],
)
def test_mistake_in_the_rules_is_named(tmp_path, text, complaint):
    (tmp_path / "rules.toml").write_text(text)

    with pytest.raises(UsageError) as caught:
        category_rules.read_rules(str(tmp_path / "rules.toml"))

    assert "rules.toml" in caught.value.message
    assert complaint in f"{caught.value.message} {caught.value.hint}".replace("'", "")
