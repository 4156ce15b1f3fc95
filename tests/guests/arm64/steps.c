/* steps COUNT [wait]: runs COUNT instructions in user mode, and a few thousand to start.
 * With "wait", it says "ready" and runs them once for each line of its input. */
#include <stdio.h>
#include <stdlib.h>

static void step(long count)
{
    __asm__ volatile("1: subs %0, %0, 2; b.gt 1b" : "+r"(count) : : "cc");
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    char line[16];
    if (argc < 3)
        step(count);
    else
        while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin))
            step(count);
    return 0;
}
