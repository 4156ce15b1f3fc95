/* Spends its time under each awkward kind of frame: frames SECONDS KIND...
 * With the kind "wait", it says "ready" and takes the next from its input, until that ends. */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "burn.h"

#define FRAME __attribute__((noinline))
#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

BURNER(leaf)

static volatile sig_atomic_t is_handled;
static volatile long size = 200;

FRAME void via_leaf(void)
{
    leaf(200000);
}

FRAME void via_plt(void)
{
    for (long count = 0; count < 50000; count++)
        ESCAPE(labs(count));
}

FRAME void via_vdso(void)
{
    struct timespec now;
    for (int count = 0; count < 2000; count++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void handler(int number)
{
    leaf(1000000);
    is_handled = number;
}

FRAME void interrupted(void)
{
    while (!is_handled)
        ;
}

FRAME void via_signal(void)
{
    struct itimerval soon = {.it_value.tv_usec = 500};
    is_handled = 0;
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &soon, NULL);
    interrupted();
}

FRAME void via_alloca(void)
{
    ESCAPE(alloca(size));
    leaf(200000);
}

FRAME void via_realigned(void)
{
    _Alignas(256) char block[256];
    ESCAPE(block);
    ESCAPE(alloca(size));
    leaf(200000);
}

FRAME void via_kernel(void)
{
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    for (int count = 0; count < 10; count++)
        ESCAPE(read(zeros, buffer, sizeof buffer));
    close(zeros);
}

FRAME void recurse(int depth)
{
    depth ? recurse(depth - 1) : leaf(200000);
    ESCAPE(depth);
}

FRAME void via_recursion(void)
{
    recurse(20);
}

FRAME void via_large_frame(void)
{
    char block[24 * 1024];
    ESCAPE(memset(block, 1, sizeof block));
    leaf(200000);
}

/* Most of its pages are never touched. */
FRAME void via_huge_frame(void)
{
    char block[1024 * 1024];
    ESCAPE(block);
    leaf(200000);
}

FRAME void via_alternate_stack(void)
{
    static char stack[128 * 1024];
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
}

static double seconds;

FRAME void repeat(void (*work)(void))
{
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        work();
}

FRAME __attribute__((noreturn)) void never_returns(void)
{
    repeat(via_leaf);
    pthread_exit(NULL);
}

/* Its return address lies past its end. */
FRAME void *worker(void *unused)
{
    never_returns();
}

int main(int count, char **words)
{
    static const struct { const char *name; void (*work)(void); } kinds[] = {
        {"leaf", via_leaf}, {"plt", via_plt}, {"vdso", via_vdso}, {"signal", via_signal},
        {"alloca", via_alloca}, {"realigned", via_realigned}, {"kernel", via_kernel},
        {"recursion", via_recursion}, {"large_frame", via_large_frame},
        {"huge_frame", via_huge_frame}, {"alternate_stack", via_alternate_stack},
    };
    char line[32];
    seconds = atof(words[1]);
    for (int word = 2; word < count; word++) {
        const char *name = words[word];
        pthread_t thread;
        if (strcmp(name, "wait") == 0) {
            if (puts("ready"), fflush(stdout), scanf("%31s", line) != 1)
                break;
            name = line;
            word--;
        }
        if (strcmp(name, "thread") == 0) {
            pthread_create(&thread, NULL, worker, NULL);
            pthread_join(thread, NULL);
        }
        for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
            if (strcmp(name, kinds[kind].name) == 0)
                repeat(kinds[kind].work);
    }
    return 0;
}
