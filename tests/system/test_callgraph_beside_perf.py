"""One run of a real program, unwound both by opctl and by `perf record --call-graph dwarf`."""

import math
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import opctl
from tests.support.programs import compile_c, hpcc_in, run, using_blas

pytestmark = pytest.mark.needs_perf

# They differ, so that the two timers cannot fall into step.
OUR_RATE, PERF_RATE = 997, 691
ENTRIES = ("__libc_start_main", "start_thread")
PYTHON = """
import json, re, time
while time.process_time() < 1.5:
    text = json.dumps([{"a": [n, str(n)]} for n in range(500)])
    sorted(re.findall("[0-9]+", text), key=int), json.loads(text)
"""


def openmp(source, compiler):
    def build(folder):
        flags = "-O2", "-fomit-frame-pointer", "-fopenmp", *[f"-J{folder}"] * source.endswith("f90")
        return [compile_c(folder / "program", f"languages/{source}", *flags, compiler=compiler)]

    return build


PROGRAMS = {
    "hpcc": hpcc_in,
    "cpython": lambda _: [Path(sys.executable).resolve(), "-S", "-c", PYTHON],
    "c++": openmp("particles.cc", "c++"),
    "fortran": openmp("waves.f90", "gfortran"),
}


def perf_stacks(data, program):
    """For each of the program's samples, the set of its user frames' images and symbols."""
    fields = "--no-inline", "-F", "comm,ip,sym,dso"
    for sample in run("perf", "script", "-i", data, *fields).strip().split("\n\n"):
        name, *lines = sample.splitlines()
        if name.strip() == program.name[:15]:
            frames = (line.split(maxsplit=1)[1][:-1].rpartition(" (") for line in lines)
            yield {(os.path.realpath(path), symbol.split("@")[0]) for symbol, _, path in frames}


def assert_alike(name, ours, our_total, theirs, their_total):
    """Assert equal shares, within five standard deviations plus 1% for truncated stacks."""
    share = (ours + theirs) / (our_total + their_total)
    sigma = math.sqrt(share * (1 - share) * (1 / our_total + 1 / their_total))
    assert ours / our_total == pytest.approx(theirs / their_total, abs=5 * sigma + 0.01), name


@pytest.mark.parametrize("name", PROGRAMS)
def test_stacks_reach_the_entry_and_shares_agree(cli, scratch, name, record_property):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    program, *arguments = PROGRAMS[name](scratch)
    data = scratch / "perf.data"
    perf = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", PERF_RATE, "-o", data]
    perf += ["--call-graph", "dwarf,16384", "-m", "8M", "--", program, *arguments]
    options = "--event", "cpu-clock", "--frequency", OUR_RATE, "--callgraph", "dwarf"
    # perf does not get through OpenBLAS, and does not put OpenMP's workers under their region.
    environment = using_blas("blas") | {"OMP_THREAD_LIMIT": "1"}
    cli("record", *options, "--image", program, "--", *perf, cwd=scratch, env=environment)

    stacks = list(perf_stacks(data, Path(program)))
    whole = [s for s in stacks if any(symbol.startswith(ENTRIES) for _, symbol in s)]
    profile = opctl.load(cli.session_dir, native=True)
    rows = profile.rows("image,symbol", inclusive=True)
    ours = Counter({(row["image"], row["symbol"]): row["inclusive_samples"] for row in rows})
    reached = sum(count for (_, symbol), count in ours.items() if symbol.startswith(ENTRIES))
    record_property("reached", (reached / profile.total, len(whole) / len(stacks)))

    assert min(profile.total, len(whole)) >= 300
    noise = 3 * math.sqrt((1 - len(whole) / len(stacks)) * (1 / profile.total + 1 / len(stacks)))
    assert reached / profile.total >= 0.99 * len(whole) / len(stacks) - noise
    theirs = Counter(frame for stack in whole for frame in stack)
    # The two choose differently among aliases, and write C++ and Fortran names differently.
    shared = [frame for frame in theirs if frame in ours and theirs[frame] > 0.02 * len(whole)]
    assert len(shared) >= 4
    for frame in shared:
        assert_alike(frame, ours[frame], profile.total, theirs[frame], len(whole))
    by_image = Counter(image for stack in whole for image in {image for image, _ in stack})
    for row in profile.rows("image", inclusive=True):
        if row["image"].startswith("/"):
            counts = row["inclusive_samples"], profile.total, by_image[row["image"]], len(whole)
            assert_alike(row["image"], *counts)


@pytest.mark.parametrize("event", ["cpu-clock", "cpu-clock:u"], ids=["bpf", "copy"])
def test_time_in_openblas_reaches_hpccs_own_routines(cli, scratch, event):
    environment = using_blas("openblas-pthread") | {"OPENBLAS_NUM_THREADS": "1"}
    command, settings = hpcc_in(scratch), scratch / "hpccinf.txt"
    settings.write_text(re.sub(r"(?m)^\d+( +Ns)", r"2000\1", settings.read_text()))
    cli("record", "--event", event, "--", *command, cwd=scratch, env=environment)

    rows = cli.json("report", "--image", "*/libopenblas*", "--by", "image", "--inclusive")["rows"]
    in_blas = sum(row["samples"] for row in rows)
    under_hpcc = next(row["inclusive_samples"] for row in rows if row["image"] == "/usr/bin/hpcc")
    assert under_hpcc >= 0.99 * in_blas > 100
