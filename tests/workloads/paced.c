/* paced THREADS: for each line of input, that many new threads each take 5,000 page faults.
 * The line "exec PROGRAM" runs that instead, and "fork PROGRAM" runs it in a child. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void *fault(void *unused)
{
    for (int i = 0; i < 5000; i++) {
        char *page = mmap(0, getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *(volatile char *)page = 1;
        munmap(page, getpagesize());
    }
    return unused;
}

int main(int argc, char **argv)
{
    char line[4096];
    pthread_t threads[64];
    while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = 0;
        if (!strncmp(line, "exec ", 5) || (!strncmp(line, "fork ", 5) && fork() == 0))
            execl(line + 5, line + 5, NULL);
        if (wait(NULL) > 0)
            continue;
        for (int i = 0; i < atoi(argv[1]); i++)
            pthread_create(&threads[i], NULL, fault, NULL);
        for (int i = 0; i < atoi(argv[1]); i++)
            pthread_join(threads[i], NULL);
    }
    return 0;
}
