/* storm MODE COUNT [FILE...]: changes what its addresses mean as fast as it can.
 * exec: children run each program in turn. relay: a second thread execs the next program.
 * load: two threads load, run and unload each library in turn. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#ifndef NAME
#define NAME in_storm
#endif

BURNER(NAME)

static int count, file_count;
static char **files;

static void *load(void *unused)
{
    for (int i = 0; i < count; i++) {
        void *library = dlopen(files[i % file_count], RTLD_NOW);
        ((void (*)(double))dlsym(library, "run"))(0.0003);
        dlclose(library);
    }
    return unused;
}

static void *relay(void *unused)
{
    char left[16];
    snprintf(left, sizeof left, "%d", count - 1);
    burn_for(NAME, 0.001);
    execl(files[0], files[0], "relay", left, files[1], files[0], NULL);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc < 4) {
        burn_for(NAME, 0.001);
        return 0;
    }
    count = atoi(argv[2]), files = argv + 3, file_count = argc - 3;
    if (!strcmp(argv[1], "exec")) {
        for (int i = 0; i < count; i++) {
            if (fork() == 0) {
                burn_for(NAME, 0.0005);
                execl(files[i % file_count], "child", NULL);
                _exit(1);
            }
            if (i >= 3)
                wait(NULL);
        }
        while (wait(NULL) > 0)
            continue;
    } else if (!strcmp(argv[1], "load")) {
        pthread_create(&thread, NULL, load, NULL);
        load(NULL);
        pthread_join(thread, NULL);
    } else if (count) {
        pthread_create(&thread, NULL, relay, NULL);
        for (;;)
            NAME(1000);
    }
    return 0;
}
