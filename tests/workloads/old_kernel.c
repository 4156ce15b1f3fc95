// A preloaded library under which the kernel refuses what Linux 4.18 lacks, with the errors that
// 4.18 gives. Each refused event adds a line to the file that REFUSALS names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_NEW_CALL 424 // pidfd_send_signal, of Linux 5.1.
#define FLAG_BITS 29       // Up to namespaces.
#define SAMPLE_BITS 20     // Up to PERF_SAMPLE_PHYS_ADDR.
#define FORMAT_BITS 4      // Up to PERF_FORMAT_GROUP.

// The verifier of 4.18 rejects every loop, so no program is loaded.
__attribute__((constructor)) static void refuse_new_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bpf, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, BPF_PROG_LOAD, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        abort();
}

static const char *new_part_of(const struct perf_event_attr *attr) {
    const uint64_t *flags = (const uint64_t *)&attr->read_format + 1;
    if (*flags >> FLAG_BITS)
        return "flags";
    if (attr->sample_type >> SAMPLE_BITS)
        return "sample_type";
    return attr->read_format >> FORMAT_BITS ? "read_format" : NULL;
}

long syscall(long number, ...) {
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    const char *part = number == SYS_perf_event_open ? new_part_of((void *)words[0]) : NULL;
    if (part) {
        int log = open(REFUSALS, O_WRONLY | O_APPEND | O_CREAT, 0666);
        dprintf(log, "%s\n", part);
        close(log);
        errno = EINVAL;
        return -1;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
