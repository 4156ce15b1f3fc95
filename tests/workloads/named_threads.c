/* Threads that get their names in each way. Each spins, and prints its tid and its name.
 *
 * It names the thread "early" and prints "ready". After a line of input, that thread starts one
 * that inherits its name, and the first thread starts one that names itself and one that it names.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t go;

static void spin(const char *name)
{
    struct timespec used;
    do {
        for (volatile int i = 0; i < 100000; i++)
            ;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec == 0 && used.tv_nsec < 60000000);
    printf("%ld %s\n", syscall(SYS_gettid), name);
}

static void *heir(void *name)
{
    spin(name);
    return NULL;
}

static void *early(void *name)
{
    pthread_t thread;
    pthread_barrier_wait(&go);
    pthread_create(&thread, NULL, heir, name);
    spin(name);
    pthread_join(thread, NULL);
    return NULL;
}

static void *names_itself(void *name)
{
    prctl(PR_SET_NAME, name);
    return heir(name);
}

static void *is_named(void *name)
{
    pthread_barrier_wait(&go);
    return heir(name);
}

int main(void)
{
    pthread_t threads[3];
    pthread_barrier_init(&go, NULL, 3);
    pthread_create(&threads[0], NULL, early, "early");
    pthread_setname_np(threads[0], "early");
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_create(&threads[1], NULL, names_itself, "by-itself");
    pthread_create(&threads[2], NULL, is_named, "by-another");
    pthread_setname_np(threads[2], "by-another");
    pthread_barrier_wait(&go);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    spin("named_threads");
    return 0;
}
