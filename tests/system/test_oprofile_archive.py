"""A stripped program is profiled on one machine, and read with its debug file on another."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.debugging import move, split
from tests.support.programs import compile_c


@pytest.mark.needs_perf
def test_debug_file_anywhere_in_a_moved_archive_gives_names_and_lines(scratch):
    def shell(line, folder):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        options = {"cwd": folder, "env": {"PATH": path}, "capture_output": True, "text": True}
        result = subprocess.run(["sh", "-ec", line], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    app = compile_c(scratch / "work" / "stripped_app", "spin.c")
    debug_file = split(app, scratch / "symbols")
    shell(f"operf ./stripped_app; oparchive -o {scratch}/a", app.parent)
    shutil.rmtree(app.parent)
    archive = move(scratch / "a", scratch / "far" / "b")
    report = f"opreport archive:{archive} -l -dg stripped_app"
    assert " hot\n" not in shell(report, scratch)

    move(debug_file, archive / "any" / "where" / "at.all")

    function, address = (line.split() for line in shell(report, scratch).splitlines()[3:5])
    assert function[-1] == "hot"
    assert function[3].startswith("spin.c:")
    assert int(address[0], 16) >= int(function[0], 16)
    assert address[3].startswith("spin.c:")
