/* Bodies that attract each other, with OpenMP. It keeps every core busy, and wastes a third of
 * them or more: each body meets only those before it, so the last thread has most of the work. */
#include <math.h>
#include <omp.h>
#include <stdio.h>

#define BODIES 1000
#define SECONDS 5

static double position[BODIES], energy[BODIES];

__attribute__((noinline)) static double potential(int body)
{
    double sum = 0;
    for (int other = 0; other < body; other++) {
        double distance = position[body] - position[other];
        sum -= 1 / sqrt(distance * distance + 0.01);
    }
    return sum;
}

int main(void)
{
    long steps = 0;
    for (double end = omp_get_wtime() + SECONDS; omp_get_wtime() < end; steps++) {
#pragma omp parallel for
        for (int body = 0; body < BODIES; body++)
            position[body] = body + energy[body] * 1e-3;
#pragma omp parallel for
        for (int body = 0; body < BODIES; body++)
            energy[body] = potential(body);
    }
    printf("%ld steps on %d threads.\n", steps, omp_get_max_threads());
    return 0;
}
