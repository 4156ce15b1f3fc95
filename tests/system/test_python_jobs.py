"""Python jobs as users run and read them, with the distribution's interpreter and packages."""

import io
import json
import os
import re
import subprocess
import textwrap
from pathlib import Path

import duckdb
import pytest

from opcore.elf.file import ElfFile
from tests.support.checks import wait_until
from tests.support.command import ALICE, OPCTL, unprivileged
from tests.support.programs import run, using_blas
from tests.support.pythons import SYSTEM_PYTHON, folded, installed

pytestmark = pytest.mark.needs_perf

LOOP = """
    import sys, time
    def integrate(steps):
        total = 0.0
        for step in range(steps):
            total += step * step * 0.5 / (step + 1.0)
        return total
    def main():
        while time.process_time() < float(sys.argv[1]):
            integrate(20000)
    main()
"""
PRODUCTS = """
    import time, numpy
    def multiply(matrix):
        return matrix @ matrix
    matrix = numpy.ones((600, 600))
    while time.process_time() < 1.5:
        multiply(matrix)
"""
SORTING = """
    import random, time
    words = [str(random.random()) for _ in range(20000)]
    while time.process_time() < 1.5:
        sorted(words)
"""
RANKS = """
    import time
    from mpi4py import MPI
    def compute():
        end = time.process_time() + 0.5
        while time.process_time() < end:
            for number in range(10000):
                number *= number
    def wait():
        MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank:
        compute()
    wait()
"""
ONE_THREAD = using_blas("openblas-pthread") | {"OPENBLAS_NUM_THREADS": "1"}


def script(folder, text, name="job.py"):
    (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / name


def findings(cli):
    return {finding["kind"]: finding for finding in cli.json("summary")["findings"]}


def annotated(cli, *options):
    result = cli.attempt("annotate", "--json", *options, "integrate")
    assert result.returncode == 0, result.stderr
    annotation = json.loads(result.stdout)
    (function,) = annotation["functions"]
    return max(function["source"][0]["lines"], key=lambda line: line["samples"]), annotation


def test_loop_is_a_finding_with_its_line_and_the_script_is_the_application(cli, scratch):
    path = script(scratch, LOOP)
    cli("record", "--", SYSTEM_PYTHON, "-u", "job.py", 1.2, "--password=hunter2", cwd=scratch)

    summary = cli.json("summary")

    evidence = findings(cli)["interpreted-loop"]["evidence"]
    assert (evidence["function"], evidence["image"], evidence["line"]) == (
        "integrate",
        str(path),
        5,
    )
    assert summary["app"] == str(path)
    assert summary["functions"][0]["symbol"] == "integrate"
    assert "interpreted-loop" not in [
        finding["kind"] for finding in cli.json("summary", "--native")["findings"]
    ]


def test_job_in_numpy_has_one_stack_down_to_dgemm_and_no_such_finding(cli, scratch):
    cli("record", "--", SYSTEM_PYTHON, script(scratch, PRODUCTS), env=ONE_THREAD)

    stack = folded(cli).most_common(1)[0][0]

    assert re.fullmatch(
        r"_start;(__libc[^;]*;)*<module>;multiply;.*;cblas_dgemm;.*dgemm_k.*", stack
    )
    assert "interpreted-loop" not in findings(cli)
    assert cli.json("summary")["functions"][0]["symbol"] == "multiply"
    assert "return matrix @ matrix  [calls " in cli("annotate")


def test_time_in_a_builtin_is_the_calling_lines_but_no_interpreted_loop(cli, scratch):
    path = script(scratch, SORTING)
    cli("record", "--", SYSTEM_PYTHON, path)

    assert f"{path}:4" in dict(cli.stored("line").most_common(2))
    assert "interpreted-loop" not in findings(cli)


@pytest.mark.parametrize("records_each", [False, True], ids=["launch", "each rank"])
def test_ranks_have_their_own_frames(cli, scratch, records_each):
    launch = "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2
    record = OPCTL, "record", "--session-dir", cli.session_dir, "--"
    path = script(scratch, RANKS)

    run(*((*launch, *record) if records_each else (*record, *launch)), SYSTEM_PYTHON, path)

    assert cli.stored("app,rank,symbol").most_common(1)[0][0][0] == str(path)
    found = cli.stored("rank,symbol")
    assert found[1, "compute"] > 100, found.most_common(10)
    assert not found[0, "compute"]
    assert any(re.search(";wait;.*MPI_Barrier", stack) for stack in folded(cli, "--rank", 0))


def test_annotate_shows_the_recorded_source_after_an_edit_and_never_the_new_one(cli, scratch):
    path = script(scratch, LOOP)
    cli("record", "--", SYSTEM_PYTHON, path, 0.3)
    cli("archive", "-o", scratch / "run.tar.zst")
    (scratch / "old").mkdir()
    original = script(scratch / "old", LOOP)

    path.write_text("# One more line.\n" + path.read_text())

    line, _ = annotated(cli)
    assert (line["line"], line["text"].split()[0]) == (5, "total")
    archived = OPCTL, "annotate", "--archive", scratch / "run.tar.zst", "integrate"
    result = subprocess.run(archived, capture_output=True, text=True, check=True)
    assert "has been edited since it ran" in result.stderr
    assert "step" not in result.stdout
    assert "step * step" not in run(*archived, "--source-dir", scratch)
    assert "step * step" in run(*archived, "--source-dir", original.parent)


def test_source_that_is_edited_while_its_job_runs_is_not_shown(cli, scratch):
    edit = "import time; time.sleep(0.05); print(file=open(__file__, 'r+'), end='IMPORT')"
    path = script(scratch, LOOP.replace("import sys, time", f"import sys; {edit}"))
    cli("record", "--", SYSTEM_PYTHON, path, 0.3)

    line, annotation = annotated(cli)

    assert (line["line"], line["text"]) == (5, None)
    assert any("changed after its program began" in one for one in annotation["warnings"])


def test_diff_and_exports_have_the_functions(cli, scratch):
    path = script(scratch, LOOP)
    cli("record", "--", SYSTEM_PYTHON, path, 0.2)
    script(scratch, "\n    # Moved down." + LOOP)
    cli("record", "--", SYSTEM_PYTHON, path, 0.6)

    by_symbol, by_line = (cli.json("diff", "--by", by)["rows"][0] for by in ("symbol", "line"))

    assert (by_symbol["symbol"], by_line["line"]) == ("integrate", "??:0 (integrate)")
    for row in (by_symbol, by_line):
        assert 100 < row["old_samples"] < row["new_samples"]
    for name in ("page.html", "profile.pb.gz", "profile.parquet"):
        cli("export", "-o", scratch / name)
    query = "select image, symbol from read_parquet(?) order by samples desc limit 1"
    assert duckdb.execute(query, [str(scratch / name)]).fetchone() == (str(path), "integrate")
    assert "integrate" not in run(
        Path(OPCTL).with_name("opreport"), "--session-dir", cli.session_dir, "-l"
    )


def test_daemon_names_running_and_short_lived_scripts_and_top_shows_them(cli, scratch, cgroup):
    path, brief = script(scratch, LOOP), script(scratch, LOOP, "brief.py")
    joining = "sh", "-c", f'echo $$ > {cgroup}/step/cgroup.procs; exec "$@"', "sh", SYSTEM_PYTHON
    with subprocess.Popen([*joining, "-m", "job", "60"], cwd=scratch) as running:
        try:
            cli.start(
                "--cgroup", cgroup, "--image", "all", "--callgraph", "dwarf", "--frequency", 999
            )

            def first_in_top():
                rows = cli.json("top", "--by", "symbol", "-n", 1, "--interval", "300ms")["rows"]
                return rows and (rows[0]["app"], rows[0]["image"], rows[0]["symbol"])

            wait_until(lambda: first_in_top() == ("job", str(path), "integrate"))
        finally:
            running.kill()
    for _ in range(5):
        run(*joining, brief, 0.1)

    found = cli.dumped("app,symbol", app="brief.py")

    assert found[str(brief), "integrate"] > 0.6 * found.total() > 100


def test_no_python_leaves_the_interpreter_and_its_command_line_alone(cli, scratch):
    cli("record", "--no-python", "--", SYSTEM_PYTHON, script(scratch, LOOP), 0.2)

    assert set(cli.stored("app")) == {os.path.realpath(SYSTEM_PYTHON)}
    assert "integrate" not in cli.stored("symbol")
    assert cli.json("report", "-l")["warnings"] == []


def test_unknown_layout_keeps_the_native_stack_and_the_report_says_why(cli, scratch):
    program = scratch / "solver"
    content = bytearray(Path(SYSTEM_PYTHON).read_bytes())
    version = int(run(SYSTEM_PYTHON, "-c", "import sys; print(sys.hexversion)"))
    address = re.search(r"(\w+) R Py_Version", run("nm", "-D", SYSTEM_PYTHON))[1]
    at = ElfFile(io.BytesIO(content)).loaded_from(int(address, 16)).file_offset
    content[at : at + 4] = (version & ~0xFF0000 | 99 << 16).to_bytes(4, "little")
    program.write_bytes(content)
    program.chmod(0o755)
    cli("record", "--", program, script(scratch, LOOP), 0.3, env={"PYTHONHOME": "/usr"})

    report = cli.json("report", "-l")

    assert report["rows"][0]["symbol"] == "_PyEval_EvalFrameDefault"
    assert any("layout is not known" in warning for warning in report["warnings"])


def test_without_bpf_record_says_so_in_one_line_and_trampolines_give_the_functions(cli, scratch):
    newest = installed()[-1]
    if newest.minor < 12:
        pytest.skip("-X perf needs Python 3.12 or later, and none is installed")
    os.chown(scratch, ALICE, ALICE)
    path, options = script(scratch, LOOP), {"prefix": unprivileged(ALICE), "cwd": scratch}

    told = cli.attempt("record", "--", newest.path, path, 0.3, **options).stderr.splitlines()

    (line,) = [line for line in told if "Python" in line]
    assert "as root" in line
    assert "-X perf" in line
    assert cli.stored("app,symbol").most_common(1)[0][0] == (str(path), "_PyEval_EvalFrameDefault")
    assert any("needs BPF" in warning for warning in cli.json("report", "-l")["warnings"])

    command = "sh", "-c", 'echo $$; exec "$@"', "sh", newest.path, "-X", "perf", path, 1.2
    result = cli.attempt("record", "--", *command, **options)
    Path(f"/tmp/perf-{int(result.stdout)}.map").unlink()

    assert "Python" not in result.stderr
    assert cli.stored("image,symbol").most_common(1)[0][0] == (str(path), "integrate")
    assert folded(cli).most_common(1)[0][0].endswith(";<module>;main;integrate")
    assert findings(cli)["interpreted-loop"]["evidence"]["function"] == "integrate"
