/* spin [SECONDS [wait]]: three parts of its time in hot() and one in cold().
 * With "wait", it says "ready" and spins once for each line of its input. */
#include <stdio.h>

#include "burn.h"

#ifndef HOT
#define HOT hot
#endif

BURNER(HOT)
BURNER(cold)

static void split(long count)
{
    count += rand() % count; /* So that the sampling period cannot fall into step. */
    HOT(3 * count);
    cold(count);
}

int main(int argc, char **argv)
{
    double seconds = argc > 1 ? atof(argv[1]) : 0.3;
    char line[16];
    if (argc < 3)
        burn_for(split, seconds);
    else
        while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin))
            burn_for(split, seconds);
    return 0;
}
