/* family MODE: ways to make processes and threads. It says "ready", then waits for a line. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

BURNER(in_worker)
BURNER(in_orphan)
BURNER(in_thread)
BURNER(as_root)
BURNER(as_user)

static pthread_barrier_t go;

static void wait_for_line(void)
{
    char line[16];
    puts("ready");
    fflush(stdout);
    if (!fgets(line, sizeof line, stdin))
        exit(1);
}

static void *thread(void *barrier)
{
    if (barrier)
        pthread_barrier_wait(barrier);
    burn_for(in_thread, 0.1);
    return NULL;
}

static void *survivor(void *unused)
{
    wait_for_line();
    return thread(unused);
}

int main(int argc, char **argv)
{
    pthread_t threads[8];
    if (!strcmp(argv[1], "workers")) { /* 300 children, each for 3 ms */
        wait_for_line();
        for (int i = 0; i < 300; i++) {
            if (fork() == 0) {
                burn_for(in_worker, 0.003);
                _exit(0);
            }
            wait(NULL);
        }
    } else if (!strcmp(argv[1], "orphan")) { /* a child that spins after its parent has gone */
        wait_for_line();
        pid_t parent = getpid();
        if (fork() == 0) {
            while (getppid() == parent)
                usleep(1000);
            burn_for(in_orphan, 0.3);
        }
    } else if (!strcmp(argv[1], "threads")) { /* four threads before the line, and four after */
        pthread_barrier_init(&go, NULL, 8);
        for (int i = 0; i < 8; i++) {
            if (i == 4)
                wait_for_line();
            pthread_create(&threads[i], NULL, thread, &go);
        }
        for (int i = 0; i < 8; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(argv[1], "headless")) { /* the first thread ends long before the second */
        pthread_create(&threads[0], NULL, survivor, NULL);
        syscall(SYS_exit, 0);
    } else if (!strcmp(argv[1], "setuid")) { /* as root, then as the uid in argv[2] */
        wait_for_line();
        burn_for(as_root, 0.2);
        if (setuid(atoi(argv[2])))
            return 1;
        burn_for(as_user, 0.2);
    }
    return 0;
}
