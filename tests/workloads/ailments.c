/* A program with one planted ailment, or with the same work after the advice has been followed.
 *
 *   ailments MODE ill|cured SECONDS
 *
 * SECONDS is about how long the work takes on one core. Build it with -fopenmp.
 */
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

BURNER(prepare)
BURNER(solve)

static int is_ill;
static long a_second; /* The count that a burner takes a second for. */

static void regions(double seconds, int count)
{
    for (int round = 0; round < count; round++) {
#pragma omp parallel
        solve(a_second * seconds / count / omp_get_num_threads());
    }
}

static void even(double seconds)
{
    regions(seconds, 2000);
}

static void brief(double seconds)
{
    regions(seconds, seconds * 20000);
}

static void serial(double seconds)
{
    if (is_ill)
        prepare(a_second * seconds / 2);
    else {
#pragma omp parallel
        prepare(a_second * seconds / 2 / omp_get_num_threads());
    }
    even(seconds / 2);
}

static void uneven(double seconds)
{
    omp_set_schedule(is_ill ? omp_sched_static : omp_sched_dynamic, 0);
    for (int round = 0; round < 20; round++) {
#pragma omp parallel for schedule(runtime)
        for (int row = 0; row < 100; row++)
            solve(a_second * seconds / 20 * (row < 50 ? 1 : 5) / 300);
    }
}

static void doze(double seconds)
{
    for (int round = 0; round < 20; round++) {
        solve(a_second * seconds / 20);
        if (is_ill)
            usleep(seconds * 1e6 / 20);
    }
}

__attribute__((noinline)) static void log_results(double seconds)
{
    FILE *file = tmpfile();
    setvbuf(file, malloc(1 << 16), is_ill ? _IONBF : _IOFBF, 1 << 16);
    for (long line = 0; line < seconds * 2e6; line++) {
        solve(a_second / 5e6);
        fwrite("0123456789abcde\n", 16, 1, file);
    }
}

__attribute__((noinline)) static void fill_buffers(double seconds)
{
    enum { SIZE = 40 << 20 };
    char *volatile buffer = malloc(SIZE);
    for (int round = 0; round < seconds * 50; round++) {
        if (is_ill)
            free(buffer), buffer = malloc(SIZE);
        for (long at = 0; at < SIZE; at += 4096)
            buffer[at] = round;
        solve(a_second / 200);
    }
}

__attribute__((noinline)) static void make_nodes(double seconds)
{
    static void *volatile nodes[1024];
    for (long round = 0; round < seconds * 3e7; round++) {
        unsigned long slot = (round * 2654435761u) >> 8 & 1023;
        if (is_ill)
            free(nodes[slot]), nodes[slot] = malloc(16 + round * 7919 % 2000);
        if (round % 1000 == 0)
            solve(a_second / 1e5);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(double);
    } modes[] = {
        {"even", even}, {"brief", brief}, {"serial", serial}, {"uneven", uneven},
        {"doze", doze}, {"write", log_results}, {"faults", fill_buffers}, {"nodes", make_nodes},
    };
    for (int trial = 0; trial < 10; trial++) { /* The fastest one was the least disturbed. */
        double began = thread_seconds();
        solve(5000000);
        long rate = 5000000 / (thread_seconds() - began);
        a_second = rate > a_second ? rate : a_second;
    }
    is_ill = !strcmp(argv[2], "ill");
    for (unsigned index = 0; index < sizeof modes / sizeof *modes; index++)
        if (!strcmp(argv[1], modes[index].name)) {
            modes[index].run(atof(argv[3]));
            return 0;
        }
    return 2;
}
