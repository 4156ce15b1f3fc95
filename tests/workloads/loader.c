/* loader LIBRARY SECONDS...: loads, runs and unloads each in turn, and prints where it was.
 * It moves to another CPU right after each load, so its records land in different rings. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static void move_on(const cpu_set_t *allowed)
{
    cpu_set_t next;
    int cpu = sched_getcpu();
    do
        cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, allowed));
    CPU_ZERO(&next);
    CPU_SET(cpu, &next);
    sched_setaffinity(0, sizeof next, &next);
}

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int i = 1; i + 1 < argc; i += 2) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library)
            return 1;
        move_on(&allowed);
        void (*run)(double) = dlsym(library, "run");
        printf("%p\n", (void *)run);
        run(atof(argv[i + 1]));
        dlclose(library);
    }
    return 0;
}
