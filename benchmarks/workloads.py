"""The programs that the benchmarks profile."""

import functools
import sys
from pathlib import Path

from benchmarks.harness import output_of

TEST_WORKLOADS = Path(__file__).parent.parent / "tests/workloads"
FUNCTIONS = 2000
MANY_SYMBOLS = 150_000
DEBUG_UNITS = 600

# About 25 frames deep, in tens of thousands of distinct stacks.
_PYTHON = """
import json, re, sys, time
while time.process_time() < float(sys.argv[1]):
    text = json.dumps([{"a": [n, {"b": str(n)}]} for n in range(500)])
    sorted(re.findall("[0-9]+", text), key=int), json.loads(text)
"""
DEEP_PYTHON = sys.executable, "-S", "-c", _PYTHON

_NEEDLE = """
__attribute__((noinline)) unsigned long needle(unsigned long state) {
    for (long i = 0; i < 200000000; i++)
        state = state * state + i;
    return state;
}
int main(int argc, char **argv) { return needle(argc) == 42; }
"""
_HAY = """
#include <regex>
__attribute__((used)) static bool hay(const char *text) {
    return std::regex_match(text, std::regex("a+"));
}
"""

_FUNCTION = """
__attribute__((noinline)) unsigned long f{number}(unsigned long state) {{
    for (int i = 0; i < 400; i++) {{
        state = state * {factor}ul + i;
        state ^= state >> {shift};
    }}
    return state;
}}"""
_MAIN = """
static unsigned long (*const functions[])(unsigned long) = {{{names}}};
static unsigned short draws[1 << 20];

int main(int argc, char **argv) {{
    double total = 0, sum = 0;
    int count = sizeof functions / sizeof *functions, filled = 0;
    for (int rank = 1; rank <= count; rank++) total += 1.0 / rank;
    for (int rank = 1; rank <= count; rank++)
        for (sum += 1.0 / rank; filled < sum / total * (1 << 20) - 1;)
            draws[filled++] = rank * 997 % count;
    unsigned long state = 1, random = 1;
    for (double end = atof(argv[1]) * CLOCKS_PER_SEC; clock() < end;)
        for (int i = 0; i < 10000; i++) {{
            random = random * 6364136223846793005ul + 1442695040888963407ul;
            state = functions[draws[random >> 44]](state);
        }}
    return state == 42;
}}"""


def compile_c(program: Path, source: str, *flags: str) -> Path:
    output_of("cc", "-O2", "-x", "c", "-", "-o", program, *flags, input=source)
    return program


@functools.cache
def skewed(folder: Path) -> Path:
    """`skewed SECONDS` calls 2,000 functions at random, the nth commonest with weight 1/n."""
    functions = (
        _FUNCTION.format(number=number, factor=2 * number + 1000003, shift=7 + number % 23)
        for number in range(FUNCTIONS)
    )
    main = _MAIN.format(names=",".join(f"f{number}" for number in range(FUNCTIONS)))
    source = "#include <stdlib.h>\n#include <time.h>" + "".join(functions) + main
    return compile_c(folder / "skewed", source)


def with_many_symbols(folder: Path) -> Path:
    """Calls 150,000 small functions with C++ names in turn, for a second."""
    source = "#include <time.h>\ntypedef void (*function)(void);\n"
    for number in range(MANY_SYMBOLS):
        source += (
            f'void f{number}(void) __asm__("_ZN6solver6detail12kernel{number:06}Ev");'
            f"void f{number}(void) {{}}\n"
        )
    source += f"""
        static const function all[] = {{{",".join(f"f{n}" for n in range(MANY_SYMBOLS))}}};
        int main(void) {{
            while (clock() < CLOCKS_PER_SEC)
                for (int i = 0; i < {MANY_SYMBOLS}; i++) all[i]();
        }}"""
    # clang, because gcc takes minutes over this many functions.
    output_of("clang", "-O0", "-x", "c", "-", "-o", folder / "symbols", input=source)
    return folder / "symbols"


def with_much_debug_data(folder: Path) -> Path:
    """Spins in needle(), whose small unit lies amid hundreds of large C++ ones."""
    (folder / "needle.c").write_text(_NEEDLE)
    output_of("cc", "-O1", "-g", "-c", "needle.c", cwd=folder)
    output_of("c++", "-g", "-c", "-x", "c++", "-", "-o", "hay.o", cwd=folder, input=_HAY)
    hay = ["hay.o"] * (DEBUG_UNITS // 2)
    output_of("c++", "-o", "haystack", *hay, "needle.o", *hay, cwd=folder)
    return folder / "haystack"
