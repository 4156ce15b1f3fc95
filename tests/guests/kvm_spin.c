/* A virtual machine that does nothing but spin at the addresses that it is given.
 *
 *     kvm_spin {kernel|user} ADDRESS MILLISECONDS ...
 *
 * Every virtual page of the guest is the same page of `jmp .`, so any even address will do.
 * The time is CPU time. It prints its pid first.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

enum { PAGE = 4096, TABLE_LEVELS = 4, MEMORY = (TABLE_LEVELS + 1) * PAGE, LEAVES = 256 };
enum { PRESENT = 1 << 0, WRITABLE = 1 << 1, USER = 1 << 2 };
enum { CR4_PAE = 1 << 5, EFER_LME = 1 << 8, EFER_LMA = 1 << 10, RFLAGS_FIXED = 1 << 1 };
enum { CODE_SEGMENT = 11, DATA_SEGMENT = 3, JUMP_TO_SELF = 0xfeeb };
static const uint64_t CR0_PE = 1, CR0_PG = 1ULL << 31;

#define KVM(descriptor, request, argument) checked(ioctl(descriptor, request, argument), #request)

static int checked(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

/* Never called: a host function at whose address the guest can be made to spin. */
void host_decoy(void)
{
    abort();
}

static void give_memory(int vm)
{
    char *memory = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    /* Each entry of each table leads to the next page, and the last page is the code. */
    for (int level = 0; level < TABLE_LEVELS; level++) {
        uint64_t *table = (uint64_t *)(memory + level * PAGE);
        for (size_t i = 0; i < PAGE / sizeof *table; i++)
            table[i] = (level + 1) * PAGE | PRESENT | WRITABLE | USER;
    }
    uint16_t *code = (uint16_t *)(memory + TABLE_LEVELS * PAGE);
    for (size_t i = 0; i < PAGE / sizeof *code; i++)
        code[i] = JUMP_TO_SELF;
    struct kvm_userspace_memory_region region = {
        .memory_size = MEMORY,
        .userspace_addr = (uintptr_t)memory,
    };
    KVM(vm, KVM_SET_USER_MEMORY_REGION, &region);
}

/* Without them, KVM refuses 64-bit mode. */
static void give_features(int kvm, int cpu)
{
    struct kvm_cpuid2 *features = calloc(1, sizeof *features + LEAVES * sizeof *features->entries);
    if (!features)
        err(1, "calloc");
    features->nent = LEAVES;
    KVM(kvm, KVM_GET_SUPPORTED_CPUID, features);
    KVM(cpu, KVM_SET_CPUID2, features);
    free(features);
}

static void place(int cpu, int ring, uint64_t address)
{
    struct kvm_sregs special;
    KVM(cpu, KVM_GET_SREGS, &special);
    special.cr0 = CR0_PE | CR0_PG;
    special.cr3 = 0;
    special.cr4 = CR4_PAE;
    special.efer = EFER_LME | EFER_LMA;
    struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .dpl = ring, .s = 1, .g = 1};
    special.cs = special.ss = flat;
    special.cs.selector = 1 << 3 | ring;
    special.cs.type = CODE_SEGMENT;
    special.cs.l = 1;
    special.ss.selector = 2 << 3 | ring;
    special.ss.type = DATA_SEGMENT;
    KVM(cpu, KVM_SET_SREGS, &special);
    KVM(cpu, KVM_SET_REGS, (&(struct kvm_regs){.rip = address, .rflags = RFLAGS_FIXED}));
}

static void interrupt(int number)
{
    (void)number;
}

static void spin(int cpu, long milliseconds)
{
    /* It repeats, in case the first signal comes before the guest runs. */
    struct timeval time = {milliseconds / 1000, milliseconds % 1000 * 1000};
    checked(setitimer(ITIMER_PROF, &(struct itimerval){time, time}, NULL), "setitimer");
    if (ioctl(cpu, KVM_RUN, 0) == 0)
        errx(1, "the guest stopped by itself");
    if (errno != EINTR)
        err(1, "KVM_RUN");
}

int main(int count, char **words)
{
    if (count < 4 || count % 3 != 1)
        errx(2, "usage: kvm_spin {kernel|user} ADDRESS MILLISECONDS ...");
    printf("%d\n", getpid());
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = interrupt}, NULL);
    int kvm = checked(open("/dev/kvm", O_RDWR), "/dev/kvm");
    int vm = KVM(kvm, KVM_CREATE_VM, 0);
    give_memory(vm);
    int cpu = KVM(vm, KVM_CREATE_VCPU, 0);
    give_features(kvm, cpu);
    for (words++; *words; words += 3) {
        place(cpu, strcmp(words[0], "user") ? 0 : 3, strtoull(words[1], NULL, 0));
        spin(cpu, atol(words[2]));
    }
    return 0;
}
