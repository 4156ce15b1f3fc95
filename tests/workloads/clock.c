/* clock: half a second of asking the vDSO for the time, and as much of spinning. */
#include "burn.h"

BURNER(spin)

static void ask(long count)
{
    struct timespec now;
    for (count /= 20; count--;)
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now), clock_getres(CLOCK_MONOTONIC, &now);
}

int main(void)
{
    burn_for(ask, 0.5);
    burn_for(spin, 0.5);
    return 0;
}
