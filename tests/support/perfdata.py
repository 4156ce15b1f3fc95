"""Records with perf, and reads the same file with `perf report` and with `opctl import`."""

import json
import os
import re
import subprocess
from collections import Counter

import opctl
from tests.support.command import OPCTL
from tests.support.programs import run

_IMAGES = {"[kernel.kallsyms]": "[kernel]", "[kernel.vmlinux]": "[kernel]", "[vdso32]": "[vdso]"}


def at_home(folder):
    """Return an environment in which perf keeps its cache of binaries in that folder."""
    return os.environ | {"HOME": str(folder), "PERF_BUILDID_DIR": f"{folder}/.debug"}


def record(folder, command, *options, name="perf.data", lines="\n"):
    """Run `perf record`, and return the file. With `-o -` among the options, it is in pipe mode."""
    path = folder / name
    line = ["perf", "record", "-q", "--no-bpf-event", "-m", "1024", "-F", "4000", *options]
    line += [] if "-e" in options else ["-e", "cpu-clock"]
    line += [] if "-o" in options else ["-o", path]
    done = subprocess.run(
        list(map(str, [*line, "--", *command])),
        input=lines.encode(),
        stdout=subprocess.PIPE,
        env=at_home(folder),
        cwd=folder,
        check=True,
    )
    if "-o" in options:
        path.write_bytes(done.stdout)
    return path


def perf_report(path):
    """Return perf's samples by image and symbol, for each event that has any, in order.

    A symbol is None where perf has no name.
    """
    line = ["perf", "report", "-n", "--stdio", "--no-children", "--no-group", "-g", "none", "-f"]
    line += ["--no-demangle", "-t", "\x1f", "--sort", "dso,symbol", "-i", path]
    text = subprocess.run(
        line, capture_output=True, text=True, check=True, env=at_home(path.parent)
    ).stdout
    events = []
    for row in text.splitlines():
        if row.startswith("# Samples:"):
            events.append(Counter())
        elif row and not row.startswith("#"):
            _, samples, image, symbol = (cell.strip() for cell in row.split("\x1f")[:4])
            image = "[anon]" if image.startswith("[JIT]") else _IMAGES.get(image, image)
            image = "[kernel]" if (image, symbol[:3]) == ("[unknown]", "[k]") else image
            name = None if re.fullmatch(r"(0x)?[0-9a-f]{8,}", symbol[4:]) else symbol[4:]
            events[-1][image, name] += int(samples)
    return [+counts for counts in events if counts.total()]


def opctl_report(session_dir):
    """Return what `perf_report` does, from a store."""
    report = [OPCTL, "report", "--json", "--session-dir", session_dir]
    events = {event["name"]: Counter() for event in json.loads(run(*report))["events"]}
    for row in opctl.load(session_dir).rows("event,image,symbol"):
        image = os.path.basename(row["image"])
        is_named = not row["symbol"].startswith(f"{image}+0x")
        events[row["event"]][image, row["symbol"] if is_named else None] += row["samples"]
    return [+counts for counts in events.values() if counts.total()]


def by_image(counts):
    totals = Counter()
    for (image, _), samples in counts.items():
        totals[image] += samples
    return totals
