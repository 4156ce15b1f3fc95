/* rival cpu|task|pinned COUNT COMMAND...: runs a command beside COUNT more events.
 * They count the CPU as `perf stat -a` does, or the command, which with "pinned" is as PAPI does. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int is_of_cpu = strcmp(argv[1], "cpu") == 0;
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_HARDWARE,
        /* Instructions leave the cycle counter free. On the emulator's other counters, an event
         * that is sampled at a high frequency misses overflows. */
        .config = is_of_cpu ? PERF_COUNT_HW_INSTRUCTIONS : PERF_COUNT_HW_CPU_CYCLES,
        .pinned = strcmp(argv[1], "pinned") == 0,
    };
    for (int left = atoi(argv[2]); left; left--)
        if (syscall(SYS_perf_event_open, &attr, is_of_cpu ? -1 : 0, is_of_cpu ? 0 : -1, -1, 0) < 0) {
            perror("perf_event_open");
            return 1;
        }
    execvp(argv[3], argv + 3);
    perror(argv[3]);
    return 1;
}
