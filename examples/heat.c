/* Heat spreading through a plate with a flickering edge: a small program worth profiling. */
#include <math.h>
#include <stdio.h>

#define SIZE 512
#define STEPS 3000

static double plates[2][SIZE][SIZE];

__attribute__((noinline)) static void heat_edge(double plate[SIZE][SIZE], int step)
{
    for (int x = 0; x < SIZE; x++) {
        plate[0][x] = 100;
        for (int wave = 1; wave <= 16; wave++)
            plate[0][x] += sin(wave * (x + step) * 0.01) / wave;
    }
}

__attribute__((noinline)) static void relax(double from[SIZE][SIZE], double to[SIZE][SIZE])
{
    for (int y = 1; y < SIZE - 1; y++)
        for (int x = 1; x < SIZE - 1; x++)
            to[y][x] = (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 4;
}

__attribute__((noinline)) static double mean_temperature(double plate[SIZE][SIZE])
{
    double sum = 0;
    for (int y = 0; y < SIZE; y++)
        for (int x = 0; x < SIZE; x++)
            sum += plate[y][x];
    return sum / (SIZE * SIZE);
}

int main(void)
{
    for (int y = 0; y < SIZE; y++)
        for (int x = 0; x < SIZE; x++)
            plates[0][y][x] = plates[1][y][x] = 20;
    double warmest = 0;
    for (int step = 0; step < STEPS; step++) {
        heat_edge(plates[step % 2], step);
        relax(plates[step % 2], plates[1 - step % 2]);
        if (step % 2)
            warmest = fmax(warmest, mean_temperature(plates[0]));
    }
    printf("The plate's mean temperature peaked at %.2f degrees.\n", warmest);
    return 0;
}
