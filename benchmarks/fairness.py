"""One user runs 70 large programs, as a test suite does. What does that cost a second user?"""

import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import opctl
from benchmarks import workloads
from benchmarks.harness import Bench, Figure, output_of

PROGRAMS = 70
HEAVY_UID, LIGHT_UID = 61001, 61002

_LARGE_MAIN = """
#include <time.h>
int main(void) { while (clock() < 20000) for (volatile int i = 0; i < 9999; i++); }"""
_BRIEF = """
#include <time.h>
__attribute__((noinline)) void ran(void) { for (volatile int i = 0; i < 100000; i++); }
int main(void) { while (clock() < 3000) ran(); }"""


def measure(bench: Bench) -> Iterator[Figure]:
    bench.folder.chmod(0o755)
    folder = bench.new_folder()
    folder.chmod(0o1777)
    large, brief = _with_many_symbols(folder), workloads.compile_c(folder / "brief", _BRIEF)
    for number in range(PROGRAMS):
        with open(shutil.copy(large, folder / f"test{number}"), "ab") as file:
            file.write(b"%d" % number)
    seconds, light, heavy = [], [], []
    for _ in range(bench.rounds):
        with bench.daemon(image=f"{folder}/*", frequency=1999) as client:
            _run_as(HEAVY_UID, "for program in test*; do ./$program; done", folder)
            script = f"for i in {{1..100}}; do cp {brief} app$i; ./app$i; rm app$i; done"
            _run_as(LIGHT_UID, script, folder)
            began = time.perf_counter()
            client.dump()
            seconds.append(time.perf_counter() - began)
            light.append(_named_percent(client, LIGHT_UID, folder))
            heavy.append(_named_percent(client, HEAVY_UID, folder))
    yield Figure(
        "percent of the second user's samples with a name, in programs that are deleted after 3 ms",
        light,
        90,
        f"the first user's {PROGRAMS} programs have {statistics.median(heavy):.1f}% of theirs",
        higher_is_better=True,
    )
    yield Figure("seconds until a dump answers meanwhile", seconds, 5, "an administrator's")


def _with_many_symbols(folder: Path) -> Path:
    functions = (
        f".type f{n},%function\nf{n}: nop\n.size f{n},.-f{n}\n"
        for n in range(workloads.MANY_SYMBOLS)
    )
    (folder / "many.s").write_text("".join(functions) + '.section .note.GNU-stack,"",%progbits\n')
    return workloads.compile_c(folder / "large", _LARGE_MAIN, "-x", "none", str(folder / "many.s"))


def _run_as(uid: int, script: str, folder: Path) -> None:
    output_of("bash", "-c", script, cwd=folder, user=uid, group=uid, extra_groups=[])


def _named_percent(client: opctl.Client, uid: int, folder: Path) -> float:
    rows = opctl.load(client.session_dir, user=uid).rows("image,symbol")
    own = [row for row in rows if row["image"].startswith(f"{folder}/")]
    named = sum(row["samples"] for row in own if "+0x" not in row["symbol"])
    return 100 * float(named / sum(row["samples"] for row in own))
