"""The programs that the benchmarks profile."""

import functools
from pathlib import Path

from benchmarks.harness import output_of

FUNCTIONS = 2000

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
