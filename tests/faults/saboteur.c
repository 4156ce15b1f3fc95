/* Preloaded into a daemon: kills it at a chosen call on its store, or makes that call fail.
 * SABOTEUR_STORE is the store's path. SABOTEUR_PLAN names a file that the test has mapped too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Plan in saboteur.py has the same layout, and says what the fields mean. */
static struct {
    int is_armed, target, error, lasts, calls;
    char first[128], struck[256];
} *plan;
static const char *store;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

__attribute__((constructor)) static void map_plan(void)
{
    int descriptor = open(getenv("SABOTEUR_PLAN"), O_RDWR);
    store = getenv("SABOTEUR_STORE");
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
}

/* A kill is told apart from the last one only by a call that changes something. */
static int is_chosen(const char *call, int descriptor, const char *name, int changes)
{
    char link[32], folder[PATH_MAX] = "", what[2 * PATH_MAX];
    if (!plan || !plan->is_armed || !(changes || plan->error) || descriptor < 0)
        return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, folder, sizeof folder - 1) < 0 || strncmp(folder, store, strlen(store)))
        return 0;
    snprintf(what, sizeof what, "%s %s%s%s", call, folder + strlen(store), *name ? "/" : "", name);
    if (!plan->calls && fnmatch(plan->first, what, 0))
        return 0;
    int number = __atomic_fetch_add(&plan->calls, 1, __ATOMIC_SEQ_CST);
    if (number == plan->target)
        snprintf(plan->struck, sizeof plan->struck, "%.255s", what);
    return number == plan->target || (plan->lasts && number > plan->target);
}

static int strike(void)
{
    if (!plan->error)
        kill(getpid(), SIGKILL);
    errno = plan->error;
    return -1;
}

#define WRAP(name, parameters, arguments, descriptor, file, changes)                     \
    int name parameters                                                                  \
    {                                                                                    \
        return is_chosen(#name, descriptor, file, changes) ? strike() : REAL(name) arguments; \
    }

WRAP(fsync, (int fd), (fd), fd, "", 1)
WRAP(fdatasync, (int fd), (fd), fd, "", 1)
WRAP(ftruncate64, (int fd, off64_t size), (fd, size), fd, "", 1)
WRAP(fchmod, (int fd, mode_t mode), (fd, mode), fd, "", 1)
WRAP(fchown, (int fd, uid_t uid, gid_t gid), (fd, uid, gid), fd, "", 1)
WRAP(mkdirat, (int fd, const char *name, mode_t mode), (fd, name, mode), fd, name, 1)
WRAP(unlinkat, (int fd, const char *name, int flags), (fd, name, flags), fd, name, 1)
WRAP(renameat, (int fd, const char *old, int to, const char *new), (fd, old, to, new), fd, new, 1)
WRAP(fstat64, (int fd, struct stat64 *status), (fd, status), fd, "", 0)
WRAP(fstatat64, (int fd, const char *name, struct stat64 *status, int flags),
     (fd, name, status, flags), fd, name, 0)

int openat64(int fd, const char *name, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is_chosen("openat64", fd, name, flags & O_CREAT))
        return strike();
    return REAL(openat64)(fd, name, flags, mode);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t at)
{
    return is_chosen("pread64", fd, "", 0) ? strike() : REAL(pread64)(fd, data, size, at);
}

ssize_t write(int fd, const void *data, size_t size)
{
    if (!is_chosen("write", fd, "", 1))
        return REAL(write)(fd, data, size);
    /* Torn: a part of it reaches the file, and which part differs from moment to moment. */
    REAL(write)(fd, data, size * (plan->target % 7 + 1) / 8);
    return strike();
}
