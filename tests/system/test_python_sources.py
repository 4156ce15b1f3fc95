"""Which file `annotate` shows for a Python function, and what the script is called."""

import json
import os
import py_compile
import shutil
import subprocess
import sys
import time

import pytest

from opanalysis.reports.annotation import snapshots
from opanalysis.symbols.files import snapshot
from tests.support.checks import wait_until
from tests.support.pythons import SYSTEM_PYTHON

pytestmark = pytest.mark.needs_perf

WORK = """\
import time
def work(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for number in range(20000): number *= number  # größe
"""
JOB = WORK + "work(0.3)\n"


def shown(cli):
    """Return the text of the hottest line of `work`, and the warnings."""
    result = cli.attempt("annotate", "--json", "work")
    (function,) = json.loads(result.stdout)["functions"]
    return max(function["source"][0]["lines"], key=lambda row: row["samples"])[
        "text"
    ], result.stderr


@pytest.mark.parametrize("switch", ["ln -sfn new link", "mv old gone; mv new old"])
def test_path_that_leads_to_another_file_afterwards_is_not_shown(cli, scratch, switch):
    for name, text in {"old": JOB, "new": JOB.replace("größe", "never ran")}.items():
        (scratch / name).mkdir()
        (scratch / name / "job.py").write_text(text)
    (scratch / "link").symlink_to("old")

    cli("record", "--", "sh", "-c", f"{SYSTEM_PYTHON} link/job.py; {switch}", cwd=scratch)

    text, warnings = shown(cli)
    assert text is None
    assert "changed after its program began" in warnings


def test_source_of_a_stale_pyc_is_not_shown(cli, scratch):
    (module := scratch / "module.py").write_text(JOB)
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(module, scratch / "job.pyc", invalidation_mode=unchecked)
    module.write_text("# new\n" + JOB)

    cli("record", "--", sys.executable, scratch / "job.pyc")

    text, warnings = shown(cli)
    assert text is None
    assert "work is not where it claims to be" in warnings


@pytest.mark.parametrize(
    "content",
    [
        JOB.replace("\n", "\r").encode(),
        JOB.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# coding: latin-1\n{JOB}".encode("latin-1"),
    ],
    ids=["CR", "BOM and CRLF", "Latin-1"],
)
def test_source_is_read_as_python_reads_it(cli, scratch, content):
    (scratch / "job.py").write_bytes(content)

    cli("record", "--", SYSTEM_PYTHON, scratch / "job.py")

    assert shown(cli) == (WORK.splitlines()[-1], "")


def test_script_in_bin_under_mpi4py_is_the_application_and_is_kept(cli, scratch):
    (scratch / "bin").mkdir()
    (path := scratch / "bin/job.py").write_text(JOB)

    cli("record", "--", SYSTEM_PYTHON, "-m", "mpi4py", "bin/job.py", cwd=scratch)
    path.unlink()

    assert cli.stored("app").most_common(1)[0][0] == str(path)
    assert shown(cli) == (WORK.splitlines()[-1], "")


def test_module_that_ran_briefly_in_a_long_recording_is_kept(cli, scratch, monkeypatch):
    (scratch / "brief.py").write_text(WORK)
    (scratch / "steady.py").write_text(WORK.replace("work", "stay"))
    job = "import brief, steady; steady.stay(1); brief.work(0.2)"
    cli("record", "--flush-interval", "100ms", "--", SYSTEM_PYTHON, "-c", job, cwd=scratch)
    shutil.rmtree(cli.session_dir / "samples/current" / snapshot.SOURCES)
    monkeypatch.setattr(snapshots, "_MAX_BLOCKS", 2)  # The first block, and one in the middle

    assert snapshots.keep_sources(str(cli.session_dir)) == []

    (scratch / "brief.py").unlink()
    assert shown(cli) == (WORK.splitlines()[-1], "")


@pytest.mark.parametrize("moves", [False, True])
def test_running_script_gets_a_folder_only_if_it_has_not_left_it(cli, scratch, moves):
    (scratch / "job.py").write_text(f"{WORK}import os\nif {moves}: os.chdir('/')\nwork(99)\n")
    environment, started = os.environ | {"PWD": str(scratch)}, time.monotonic()

    with subprocess.Popen([SYSTEM_PYTHON, "job.py"], cwd=scratch, env=environment) as job:
        try:
            wait_until(lambda: time.monotonic() > started + 1)
            cli("record", "--pid", job.pid, "--", "sleep", 1)
        finally:
            job.kill()

    app = "job.py" if moves else str(scratch / "job.py")
    assert cli.stored("app,symbol").most_common(1)[0][0] == (app, "work")


def test_diff_keeps_namesakes_apart_and_pairs_the_main_scripts(cli, scratch):
    for name in "ab":  # Each has a <module> with samples, so the main script's needs its file.
        (scratch / f"{name}.py").write_text(WORK + "work(0.02)\n")
    for name, (a, b) in {"old": (0.6, 0.1), "new": (0.1, 0.6)}.items():
        (scratch / f"{name}.py").write_text(f"import a, b\na.work({a})\nb.work({b})\n")
        cli("record", "--", SYSTEM_PYTHON, scratch / f"{name}.py")

    rows = {row["symbol"]: row for row in cli.json("diff", "--inclusive")["rows"]}

    assert rows["work [a.py]"]["change"] < -30 < 30 < rows["work [b.py]"]["change"]
    assert min(rows["<module> [new.py]"][f"{side}_percent"] for side in ("old", "new")) > 80
