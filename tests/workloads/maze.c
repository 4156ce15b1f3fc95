/* maze SECONDS: spins at the end of deep call paths, nearly every one of them new. */
#include "burn.h"

BURNER(hot)

static void descend(int depth);

#define TURN(name) \
    __attribute__((noinline)) void name(int depth) \
    { \
        descend(depth); \
        __asm__ volatile("" : : "r"(#name)); \
    }

TURN(north)
TURN(east)
TURN(south)
TURN(west)

static void descend(int depth)
{
    static void (*const turns[])(int) = {north, east, south, west};
    if (depth)
        turns[rand() % 4](depth - 1);
    else
        hot(5000);
}

static void wander(long unused)
{
    descend(60);
}

int main(int argc, char **argv)
{
    srand(time(0) ^ clock());
    burn_for(wander, atof(argv[1]));
    return 0;
}
