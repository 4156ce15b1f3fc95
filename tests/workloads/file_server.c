/* Preloaded into bindfs, this makes it a file server with faults. Variables choose them:
 *   SKEW=N     Its clock is N seconds ahead.
 *   FROZEN=1   All regular files have the same times, as in an image that is built reproducibly.
 *   HANG=PATH  Once that file exists, the next read stops the whole server. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int status_of(int folder, const char *path, struct stat64 *status, int flags)
{
    if (fstatat64(folder, path, status, flags))
        return -1;
    long skew = getenv("SKEW") ? atol(getenv("SKEW")) : 0;
    status->st_mtim.tv_sec += skew;
    status->st_ctim.tv_sec += skew;
    if (getenv("FROZEN") && S_ISREG(status->st_mode))
        status->st_mtim = status->st_ctim = (struct timespec){1000000000, 0};
    return 0;
}

int lstat64(const char *path, struct stat64 *status)
{
    return status_of(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat64(int descriptor, struct stat64 *status)
{
    return status_of(descriptor, "", status, AT_EMPTY_PATH);
}

/* Their names before glibc 2.33. */
int __lxstat64(int version, const char *path, struct stat64 *status)
{
    return lstat64(path, status);
}

int __fxstat64(int version, int descriptor, struct stat64 *status)
{
    return fstat64(descriptor, status);
}

ssize_t pread64(int descriptor, void *buffer, size_t count, off64_t offset)
{
    if (getenv("HANG") && !access(getenv("HANG"), F_OK))
        raise(SIGSTOP);
    return syscall(SYS_pread64, descriptor, buffer, count, offset);
}
