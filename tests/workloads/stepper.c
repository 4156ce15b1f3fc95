// Single-steps its own child, and writes samples together with their true callers.
//
//   stepper OUTPUT MAX_STEPS VISITS PROGRAM [ARGUMENT...]
//
// The child runs freely until it stops itself with SIGUSR1, and is stepped until the next SIGUSR1.
// A place in its code is sampled on the first VISITS times that it is reached. The callers come
// from a shadow stack, which knows nothing of unwind tables. OUTPUT.maps gets the child's mappings.
//
// A sample is these words: how many registers, callers and words of stack follow; the registers
// in perf's order; the callers, innermost first; and the stack, from 128 bytes below sp.
#define _GNU_SOURCE
#include <elf.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DEPTH = 4096, MAX_STACKS = 16, PLACES = 1 << 22, RED_ZONE = 128, MAX_COPY = 60 * 1024 };
// Stack pointers that are further apart than this belong to different stacks.
enum { STACK_SPAN = 1 << 20 };

struct shadow {
    uint64_t near; // an address in its stack
    size_t depth;
    struct {
        uint64_t return_address, sp_after_return;
    } calls[MAX_DEPTH];
};

static pid_t child;
static struct shadow shadows[MAX_STACKS];
static uint8_t visits[PLACES];

static void check(int is_fine, const char *what) {
    if (!is_fine) {
        perror(what);
        exit(1);
    }
}

#ifdef __x86_64__
enum { REGISTERS = 17, SP = 7, PC = 8, MAX_LENGTH = 15, CALL_PUSHES = 1 };

static void in_order(const struct user_regs_struct *r, uint64_t *out) {
    uint64_t all[] = {r->rax, r->rbx, r->rcx, r->rdx, r->rsi, r->rdi, r->rbp, r->rsp, r->rip,
                      r->r8,  r->r9,  r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
    memcpy(out, all, sizeof all);
}

// Returns the return address if the step was a call, which pushes the address that follows it.
static uint64_t call_made(const uint64_t *before, const uint64_t *after) {
    if (after[SP] != before[SP] - 8)
        return 0;
    uint64_t pushed = ptrace(PTRACE_PEEKDATA, child, after[SP], 0);
    return pushed - before[PC] - 1 < MAX_LENGTH && after[PC] != pushed ? pushed : 0;
}
#else
enum { REGISTERS = 33, LR = 30, SP = 31, PC = 32, MAX_LENGTH = 4, CALL_PUSHES = 0 };

static void in_order(const struct user_regs_struct *r, uint64_t *out) {
    memcpy(out, r, 8 * REGISTERS);
}

static uint64_t call_made(const uint64_t *before, const uint64_t *after) {
    if (after[LR] != before[PC] + 4 || after[PC] == after[LR])
        return 0;
    uint32_t word = ptrace(PTRACE_PEEKTEXT, child, before[PC], 0);
    return word >> 26 == 0x25 || (word & 0xFEFFF000) == 0xD63F0000 ? after[LR] : 0;
}
#endif

static void read_registers(uint64_t *out) {
    struct user_regs_struct registers;
    struct iovec vector = {&registers, sizeof registers};
    check(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &vector) == 0, "registers");
    in_order(&registers, out);
}

static struct shadow *shadow_of(uint64_t sp) {
    for (struct shadow *shadow = shadows; shadow < shadows + MAX_STACKS; shadow++) {
        if (!shadow->near)
            shadow->near = sp;
        if (sp - shadow->near + STACK_SPAN < 2 * STACK_SPAN)
            return shadow;
    }
    check(0, "too many stacks");
    return NULL;
}

// A call is over once control is back at it, or once a jump has left the stack above it.
static void end_calls(struct shadow *shadow, const uint64_t *before, const uint64_t *after) {
    int has_jumped = after[PC] - before[PC] > MAX_LENGTH, was_cut = 0;
    while (shadow->depth) {
        uint64_t sp = shadow->calls[shadow->depth - 1].sp_after_return;
        if (after[SP] == sp && after[PC] == shadow->calls[shadow->depth - 1].return_address) {
            shadow->depth--;
            break;
        }
        // Where a call pushes nothing, a function without a frame has its caller's stack pointer.
        if (!has_jumped || (after[SP] == sp ? !was_cut && !CALL_PUSHES : after[SP] < sp))
            break;
        shadow->depth--;
        was_cut = 1;
    }
}

static void write_sample(FILE *out, const uint64_t *registers, struct shadow *shadow) {
    static char stack[RED_ZONE + MAX_COPY];
    // Some way beyond the outermost call lie the frames that were there before stepping began.
    uint64_t start = registers[SP] - RED_ZONE, size = shadow->near + 2048 - start;
    struct iovec local = {stack, size < sizeof stack ? size : sizeof stack};
    struct iovec remote = {(void *)start, local.iov_len};
    ssize_t copied = process_vm_readv(child, &local, 1, &remote, 1, 0);
    check(copied >= RED_ZONE, "stack");
    uint64_t header[] = {REGISTERS, shadow->depth, copied / 8};
    fwrite(header, sizeof header, 1, out);
    fwrite(registers, 8, REGISTERS, out);
    for (size_t index = shadow->depth; index--;)
        fwrite(&shadow->calls[index].return_address, 8, 1, out);
    fwrite(stack, 8, copied / 8, out);
}

static int resume(int request) {
    int status;
    check(ptrace(request, child, 0, 0) == 0 && waitpid(child, &status, 0) == child, "resume");
    check(WIFSTOPPED(status), "the child ended");
    return WSTOPSIG(status);
}

static void copy_maps(const char *output) {
    char from[64], to[4096];
    snprintf(from, sizeof from, "/proc/%d/maps", child);
    snprintf(to, sizeof to, "%s.maps", output);
    FILE *in = fopen(from, "r"), *out = fopen(to, "w");
    check(in && out, "maps");
    for (int byte; (byte = getc(in)) != EOF;)
        putc(byte, out);
    check(fclose(out) == 0, to);
}

int main(int argc, char **argv) {
    check(argc > 4, "too few arguments");
    long max_steps = atol(argv[2]), max_visits = atol(argv[3]);
    if ((child = fork()) == 0) {
        check(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0, "ptrace");
        execv(argv[4], argv + 4);
        check(0, argv[4]);
    }
    check(waitpid(child, NULL, 0) == child, "wait");
    check(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_EXITKILL) == 0, "options");
    check(resume(PTRACE_CONT) == SIGUSR1, "the child got another signal");

    FILE *out = fopen(argv[1], "w");
    check(out != NULL, argv[1]);
    uint64_t before[REGISTERS], after[REGISTERS];
    read_registers(before);
    for (int step = 0, stop; step < max_steps; step++) {
        if ((stop = resume(PTRACE_SINGLESTEP)) == SIGUSR1)
            break;
        check(stop == SIGTRAP, "the child got another signal");
        read_registers(after);
        struct shadow *shadow = shadow_of(after[SP]);
        uint64_t return_address = call_made(before, after);
        if (return_address) {
            check(shadow->depth < MAX_DEPTH, "too deep");
            shadow->calls[shadow->depth].return_address = return_address;
            shadow->calls[shadow->depth++].sp_after_return = before[SP];
        } else {
            end_calls(shadow, before, after);
        }
        uint8_t *count = &visits[after[PC] * 0x9E3779B97F4A7C15 >> 42];
        if (*count < max_visits) {
            ++*count;
            write_sample(out, after, shadow);
        }
        memcpy(before, after, sizeof before);
    }
    copy_maps(argv[1]);
    check(fclose(out) == 0, argv[1]);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}
