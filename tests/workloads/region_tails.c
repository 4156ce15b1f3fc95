/* Two regions end with a call of one function. The primary thread makes only the first call. */
#include <omp.h>

#include "burn.h"

#define APART __attribute__((noinline))

static volatile int sink;

APART void work(double seconds)
{
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        for (volatile int i = 0; i < 200000; i++)
            ;
}

APART void first(void)
{
#pragma omp parallel num_threads(2)
    work(0.15);
    sink++;
}

APART void second(void)
{
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num())
        work(0.45);
    sink++;
}

int main(void)
{
    first();
    second();
    return sink < 0;
}
