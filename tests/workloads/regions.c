/* OpenMP regions of each shape. All of a routine's work is in a function of its own, work_*. */
#include <omp.h>

#define APART __attribute__((noinline))
#define TEAM _Pragma("omp parallel num_threads(3)")
#define WORK(name)                                                                                 \
    APART void work_##name(void)                                                                   \
    {                                                                                              \
        double value = sink;                                                                       \
        for (long i = 0; i < 15000000; i++)                                                        \
            value = value * 0.5 + __LINE__;                                                        \
        sink = value;                                                                              \
    }

static volatile double sink;

#ifdef LIBRARY
WORK(in_library)

void in_library(void)
{
    TEAM { work_in_library(); sink++; }
}
#else
WORK(plain)
WORK(last)
WORK(jumping)
WORK(inlined)
WORK(nested)
WORK(tasks)
WORK(shared)

void in_library(void);

APART void plain(void)
{
    TEAM { work_plain(); sink++; }
    sink++;
}

/* It jumps to the runtime. */
APART void last(void)
{
    TEAM { work_last(); sink++; }
}

/* Its region jumps to the work. */
APART void jumping(void)
{
    TEAM work_jumping();
    sink++;
}

static inline __attribute__((always_inline)) void inlined(void)
{
    TEAM { work_inlined(); sink++; }
}

APART void nested(void)
{
#pragma omp parallel num_threads(2)
    {
        TEAM { work_nested(); sink++; }
        sink++;
    }
    sink++;
}

APART void tasks(void)
{
    TEAM for (int i = 0; i < 3; i++) {
#pragma omp task
        { work_tasks(); sink++; }
    }
}

APART void shared(void)
{
    TEAM { work_shared(); sink++; }
    sink++;
}

APART void first(void) { shared(); sink += 1; }
APART void second(void) { shared(); sink += 2; }

int main(void)
{
    omp_set_max_active_levels(2);
    plain();
    plain(); /* Two lines of one caller. */
    last();
    jumping();
    inlined();
    nested();
    tasks();
    in_library();
    first();
    second();
    return sink < 0;
}
#endif
