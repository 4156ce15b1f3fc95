/* Known inclusive costs: burn's time comes 3/8 from heavy, 1/8 from light, 2/8 from the recursive
 * descend, and 2/8 from a library, which is this file again with -DLIBRARY. */
#include "burn.h"

#define CALLER __attribute__((noinline, optimize("no-optimize-sibling-calls")))

#ifdef LIBRARY

CALLER void relay(void (*work)(long), long count)
{
    work(count);
}

#else

void relay(void (*work)(long), long count);

BURNER(burn)

static inline __attribute__((always_inline)) void within_heavy(long count)
{
    burn(count);
}

CALLER void heavy(long count)
{
    within_heavy(3 * count);
}

CALLER void light(long count)
{
    burn(count);
}

CALLER void descend(int levels, long count)
{
    if (levels)
        descend(levels - 1, count);
    else
        burn(2 * count);
}

int main(int argc, char **argv)
{
    unsigned seed = 1;
    for (double end = thread_seconds() + atof(argv[1]); thread_seconds() < end;) {
        /* Rounds of one length could keep in step with the sampling clock. */
        long count = 10000 + rand_r(&seed) % 20000;
        heavy(count);
        light(count);
        descend(5, count);
        relay(burn, 2 * count);
    }
    return 0;
}

#endif
