"""Runs the benchmarks, and prints each figure beside its target. Needs root and a quiet machine."""

import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, output_of

# Each is a module with measure(bench).
NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef measure(" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=3, help="repeats of each timing (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(
        f"{os.cpu_count()} CPUs, {platform.machine()}, Linux {platform.release()}, "
        f"Python {platform.python_version()}, {output_of('perf', '--version').strip()}"
    )
    with tempfile.TemporaryDirectory(prefix="opctl-bench-") as folder:
        bench = Bench(Path(folder).resolve(), arguments.rounds)
        for name in arguments.names or [name for name in NAMES if name != "soak"]:
            for figure in importlib.import_module(f"benchmarks.{name}").measure(bench):
                print(figure, flush=True)


main()
