/* fwq SECONDS [CPU_STAT]: a fixed-work-quantum test. It repeats a quantum of about a microsecond,
 * and afterwards prints each one that took much longer than the quickest:
 *
 *     WALL_CLOCK_NS MONOTONIC_NS EXCESS_NS CAUSE
 *
 * The cause is "interrupt" if no other task ran. It is "daemon" if the CPU time in the file
 * CPU_STAT, a cgroup's, has grown, and "task" otherwise. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PAUSES = 1 << 20, QUANTUM = 500, THRESHOLD_NS = 1500 };

static struct { long long start, excess; const char *cause; } pauses[MOST_PAUSES];

static long long now_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long work(void)
{
    unsigned long state = 3;
    for (int i = 0; i < QUANTUM; i++)
        __asm__ volatile("" : "=r"(state) : "0"(state * state + 1));
    return now_ns(CLOCK_MONOTONIC);
}

static long switches(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static long long usage_us(int file)
{
    char text[64] = "usage_usec 0";
    return pread(file, text, sizeof text - 1, 0) < 0 ? 0 : atoll(text + sizeof "usage_usec");
}

int main(int argc, char **argv)
{
    int file = argc > 2 ? open(argv[2], O_RDONLY) : -1, count = 0;
    mlockall(MCL_CURRENT); /* Or a page fault would pass for a pause. */
    long long quickest = 1000000, before = work();
    for (int i = 0; i < 100000; i++) {
        long long after = work();
        quickest = after - before < quickest ? after - before : quickest;
        before = after;
    }
    long long offset = now_ns(CLOCK_REALTIME) - now_ns(CLOCK_MONOTONIC);
    long long end = before + (long long)(atof(argv[1]) * 1e9), used = usage_us(file);
    long switched = switches();
    for (before = work(); before < end && count < MOST_PAUSES;) {
        long long after = work(), began = before;
        before = after;
        if (after - began < quickest + THRESHOLD_NS)
            continue;
        const char *cause = "interrupt";
        if (switches() != switched) {
            long long used_before = used;
            /* Another switch during these calls belongs to the same pause. */
            for (long seen = switches(); seen != switched;) {
                switched = seen;
                used = usage_us(file);
                if ((seen = switches()) != switched)
                    after = now_ns(CLOCK_MONOTONIC);
            }
            cause = used > used_before ? "daemon" : "task";
        }
        pauses[count].start = began;
        pauses[count].excess = after - began - quickest;
        pauses[count++].cause = cause;
        before = now_ns(CLOCK_MONOTONIC);
    }
    for (int i = 0; i < count; i++)
        printf("%lld %lld %lld %s\n", pauses[i].start + offset, pauses[i].start, pauses[i].excess,
               pauses[i].cause);
    return 0;
}
