"""Reads Prometheus's text format, once Prometheus's own checker has passed it."""

import re
import shutil
import subprocess

import pytest


def checked_metrics(text):
    """Check the text, and return values by name and labels. Each must have session_dir."""
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, which this distribution does not pack")
    command = ["promtool", "check", "metrics"]
    check = subprocess.run(command, input=text.encode(), capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")
    metrics = {}
    for line in text.split("\n")[:-1]:
        if not line.startswith("#"):
            pattern = r'(\w+)\{session_dir="(?:[^"\\]|\\.)*",?(.*)\} (\S+)'
            name, labels, value = re.fullmatch(pattern, line).groups()
            series = f"{name}{{{labels}}}" if labels else name
            assert series not in metrics
            metrics[series] = float(value)
    return metrics
