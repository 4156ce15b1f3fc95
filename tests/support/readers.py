"""Reads exports back with the tools that they are meant for."""

import html
import os
import re
import shutil
import subprocess

import pytest

from tests.support.programs import run

# Debian and Fedora ship FlameGraph's script in their package of Devel::NYTProf.
_FLAMEGRAPHS = (
    "/usr/share/perl5/Devel/NYTProf/flamegraph.pl",
    "/usr/lib64/perl5/vendor_perl/Devel/NYTProf/flamegraph.pl",
)


def pprof(path, *options):
    if not shutil.which("go"):
        pytest.skip("needs Go, for its pprof")
    return run("go", "tool", "pprof", *options, path)


def pprof_top(path, *options, index="samples"):
    """Return the flat and cumulative values of each function."""
    text = pprof(path, "-top", "-nodefraction=0", "-unit=ns", f"-sample_index={index}", *options)
    rows = re.findall(r"(?m)^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.*)$", text)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


def gprof_flat(binary, gmon):
    """Return the self cost of each function that has any, in the unit that gprof prints."""
    rows = re.findall(
        r"(?m)^ *[\d.]+ +[\d.]+ +([\d.]+) .* (\S+)$", run("gprof", "-bp", binary, gmon)
    )
    return {name: float(cost) for cost, name in rows if float(cost)}


def gprof_arcs(binary, gmon):
    """Return the count for each pair of caller and callee."""
    arcs = {}
    for entry in run("gprof", "-bq", binary, gmon).split("-" * 47)[:-1]:
        own = re.search(r"(?m)^\[\d+\].* (\S+) \[\d+\]$", entry)
        for count, callee in re.findall(r"(?m) (\d+)(?:/\d+)? +(\S+) \[\d+\]$", entry[own.end() :]):
            arcs[own[1], callee] = int(count)
    return arcs


def flamegraph(path):
    """Return the name and the samples of each box that flamegraph.pl draws."""
    script = shutil.which("flamegraph.pl") or next(filter(os.path.exists, _FLAMEGRAPHS), None)
    if not script:
        pytest.skip("needs flamegraph.pl")
    result = subprocess.run(["perl", script, path], capture_output=True, text=True, check=True)
    assert result.stderr == ""  # It would count the lines that it ignored.
    titles = re.findall(r"<title>(.*) \(([\d,]+) samples", result.stdout)
    return sorted((html.unescape(name), int(count.replace(",", ""))) for name, count in titles)


def folded_stacks(text):
    """Return the samples of a folded export by stack, the outermost name first."""
    lines = (line.rpartition(" ") for line in text.splitlines())
    return {tuple(stack.split(";")): int(samples) for stack, _, samples in lines}
