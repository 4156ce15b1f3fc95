"""A thread with a descriptor table of its own, which starts processes.

It runs no Python, whose finalizers would close descriptors in the wrong table.
"""

from libc.errno cimport EINTR, errno
from libc.stdlib cimport atoi
from libc.string cimport memcpy, memset
from posix.fcntl cimport O_WRONLY, open
from posix.types cimport mode_t, pid_t
from posix.uio cimport iovec
from posix.unistd cimport chdir, close, write

cdef extern from "<dirent.h>" nogil:
    ctypedef struct DIR
    struct dirent:
        char *d_name
    DIR *opendir(const char *)
    dirent *readdir(DIR *)
    int dirfd(DIR *)
    int closedir(DIR *)

cdef extern from "<sched.h>" nogil:
    int unshare(int)
    enum: CLONE_FILES, CLONE_FS

cdef extern from "<spawn.h>" nogil:
    ctypedef struct posix_spawnattr_t:
        pass
    ctypedef struct posix_spawn_file_actions_t:
        pass
    int posix_spawnattr_init(posix_spawnattr_t *)
    int posix_spawnattr_setflags(posix_spawnattr_t *, short)
    int posix_spawn_file_actions_init(posix_spawn_file_actions_t *)
    int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *)
    int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *, int, int)
    int posix_spawn_file_actions_addopen(
        posix_spawn_file_actions_t *, int, const char *, int, mode_t
    )
    int posix_spawn(
        pid_t *, const char *, posix_spawn_file_actions_t *, posix_spawnattr_t *, char **, char **
    )
    enum: POSIX_SPAWN_SETSID

cdef extern from "<sys/socket.h>" nogil:
    struct msghdr:
        iovec *msg_iov
        size_t msg_iovlen
        void *msg_control
        size_t msg_controllen
    struct cmsghdr:
        size_t cmsg_len
    ssize_t recvmsg(int, msghdr *, int)
    cmsghdr *CMSG_FIRSTHDR(msghdr *)
    unsigned char *CMSG_DATA(cmsghdr *)
    size_t CMSG_LEN(size_t)
    enum: MSG_CMSG_CLOEXEC

cdef enum:
    MAX_REQUEST = 32768
    MAX_WORDS = 32


def serve(int connection):
    cdef int result
    with nogil:
        result = keep_only(connection)
        if write(connection, &result, sizeof(result)) > 0 and result == 0:
            while serve_one(connection):
                pass


cdef int keep_only(int connection) noexcept nogil:
    """Leave the process's table with this descriptor alone. Return 0 or -errno."""
    if unshare(CLONE_FILES | CLONE_FS) or chdir("/"):
        return -errno
    cdef DIR *listing = opendir("/proc/thread-self/fd")
    if listing == NULL:
        return -errno
    cdef dirent *entry = readdir(listing)
    cdef int descriptor
    while entry != NULL:
        descriptor = atoi(entry.d_name)
        if entry.d_name[0] != b'.' and descriptor != connection and descriptor != dirfd(listing):
            close(descriptor)
        entry = readdir(listing)
    closedir(listing)
    # A descriptor that arrived as number 0 would stay close-on-exec, before glibc 2.29.
    return 0 if open("/dev/null", O_WRONLY) >= 0 else -errno


cdef bint serve_one(int connection) noexcept nogil:
    cdef char[MAX_REQUEST + 3] request
    cdef size_t[8] control
    cdef int standard_input
    cdef iovec content = iovec(iov_base=<char *>request, iov_len=MAX_REQUEST)
    cdef msghdr message
    memset(request, 0, sizeof(request))
    memset(&message, 0, sizeof(message))
    message.msg_iov, message.msg_iovlen = &content, 1
    message.msg_control, message.msg_controllen = <size_t *>control, sizeof(control)
    cdef ssize_t length = recvmsg(connection, &message, MSG_CMSG_CLOEXEC)
    if length <= 0:
        return length < 0 and errno == EINTR
    cdef cmsghdr *header = CMSG_FIRSTHDR(&message)
    if header == NULL or header.cmsg_len != CMSG_LEN(sizeof(int)):
        return False
    memcpy(&standard_input, CMSG_DATA(header), sizeof(int))
    cdef int result = spawn(request, standard_input)
    close(standard_input)
    return write(connection, &result, sizeof(result)) > 0


cdef char *split(char *text, char **words) noexcept nogil:
    """List the strings up to an empty one, and return what follows that."""
    cdef int count = 0
    while text[0]:
        if count < MAX_WORDS:
            words[count] = text
            count += 1
        while text[0]:
            text += 1
        text += 1
    words[count] = NULL
    return text + 1


cdef int spawn(char *request, int standard_input) noexcept nogil:
    cdef char *command[MAX_WORDS + 1]
    cdef char *environment[MAX_WORDS + 1]
    cdef posix_spawnattr_t attributes
    cdef posix_spawn_file_actions_t actions
    cdef pid_t pid = 0
    split(split(request, command), environment)
    posix_spawnattr_init(&attributes)
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID)
    posix_spawn_file_actions_init(&actions)
    cdef int error = (
        posix_spawn_file_actions_adddup2(&actions, standard_input, 0)
        or posix_spawn_file_actions_addopen(&actions, 1, "/dev/null", O_WRONLY, 0)
        or posix_spawn_file_actions_adddup2(&actions, 1, 2)
        or posix_spawn(&pid, command[0], &actions, &attributes, command, environment)
    )
    posix_spawn_file_actions_destroy(&actions)
    return -error if error else pid
