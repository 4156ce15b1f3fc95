"""Fuzzes each target under AddressSanitizer, guided by coverage. Exits with 1 on a finding."""

import argparse
import re
import shutil
import subprocess
import sys

from tests.fuzz import catalog, sanitized

_SECONDS_FOR_PLANTED = 300
_LIMITS = ["-max_len=16384", "-timeout=60", "-rss_limit_mb=2048"]


def command_for(name, *arguments):
    return [sys.executable, "-m", "tests.fuzz.guided", name, *_LIMITS, *map(str, arguments)]


def fuzz(name, seconds):
    """Whether the target held, and libFuzzer's log."""
    log = sanitized.FOLDER / f"{name}.log"
    command = command_for(
        name,
        f"-max_total_time={seconds}",
        f"-artifact_prefix={sanitized.FOLDER}/{name}-",
        sanitized.FOLDER / "corpus" / name,
    )
    with log.open("wb") as output:
        result = subprocess.run(command, env=sanitized.environment(), stdout=output, stderr=output)
    return result.returncode == 0, log.read_text(errors="replace")


def prove_that_faults_are_found():
    """A build that lost its sanitizer or its coverage would pass every target."""
    shutil.rmtree(sanitized.FOLDER / "corpus" / catalog.PLANTED, ignore_errors=True)
    _, log = fuzz(catalog.PLANTED, _SECONDS_FOR_PLANTED)
    for artifact in sanitized.FOLDER.glob(f"{catalog.PLANTED}-*"):
        artifact.unlink()
    if not re.search(r"ERROR: AddressSanitizer: heap-.*overread", log, re.DOTALL):
        sys.exit(f"{log[-4000:]}\nThe planted fault was not found, so fuzzing would prove nothing.")
    print("The planted fault was found.", flush=True)


def main():
    names = catalog.names()
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(names))
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--replay", metavar="FILE", help="run one target on this input alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(names):
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(names)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if arguments.replay and len(arguments.targets) != 1:
        parser.error("--replay needs one target")

    environment = sanitized.environment()
    sanitized.build()
    if arguments.replay:
        command = command_for(arguments.targets[0], arguments.replay)
        return subprocess.run(command, env=environment).returncode
    prove_that_faults_are_found()
    failed = []
    for name in arguments.targets or names:
        has_held, log = fuzz(name, arguments.seconds)
        if has_held:
            runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", log)[-1]
            print(f"{name}: {int(runs):,} inputs, {int(edges):,} edges, no fault", flush=True)
        else:
            failed.append(name)
            report = re.split(r"(?m)^#\d+\t.*\n", log)[-1]
            report = re.sub(r"(?ms)^MS: .*?^artifact_prefix=.*?; |^Base64: .*", "", report)
            print(f"{name}: FAILED\n{report}", flush=True)
    if failed:
        print(f"Failed: {', '.join(failed)}. Once mended, keep the input in tests/fuzz/findings/.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
