/* Busy loops whose cost the tests know beforehand. */
#include <stdlib.h>
#include <time.h>

/* Functions made by this are identical but for their names, so equal counts cost equal time. */
#define BURNER(name) \
    __attribute__((noinline, aligned(64))) void name(long count) \
    { \
        unsigned long state = __LINE__; \
        while (count--) \
            __asm__ volatile("" : "=r"(state) : "0"(state * state + 1)); \
    }

static inline double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static inline void burn_for(void (*burner)(long), double seconds)
{
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        burner(200000);
}
