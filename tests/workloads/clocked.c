/* clocked SECONDS CYCLE_NS FROM_NS LENGTH_NS: spins in inside() during one part of each cycle of
 * the wall clock, and in outside() during the rest. */
#include <stdlib.h>
#include <time.h>

#include "burn.h"

BURNER(inside)
BURNER(outside)

static long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
    long long now = now_ns(), end = now + (long long)(atof(argv[1]) * 1e9);
    long long cycle = atoll(argv[2]), from = atoll(argv[3]), length = atoll(argv[4]);
    while ((now = now_ns()) < end)
        ((now - from) % cycle < length ? inside : outside)(5000);
    return 0;
}
