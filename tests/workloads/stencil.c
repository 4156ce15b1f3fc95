/* Jacobi sweeps over a grid that fits in the cache: ordinary numerical code, for any -O level. */
#include <stdlib.h>

enum { SIZE = 128 };

__attribute__((noinline)) void relax(double (*to)[SIZE], double (*from)[SIZE])
{
    for (int i = 1; i < SIZE - 1; i++)
        for (int j = 1; j < SIZE - 1; j++)
            to[i][j] = 1 + (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
}

int main(int argc, char **argv)
{
    static double grids[2][SIZE][SIZE];
    for (long sweep = 0, sweeps = atol(argv[1]); sweep < sweeps; sweep++)
        relax(grids[sweep & 1], grids[!(sweep & 1)]);
    return grids[0][1][1] < 0;
}
