/* bpf NAME STEPS: loads a socket filter of that many multiplications, and says "ready".
 * For each line of its input, it has the kernel run the filter for 0.3 s. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "burn.h"

#define REFUSED 77

static int sockets[2];

static int load(const char *name, int steps)
{
    static struct bpf_insn code[BPF_MAXINSNS];
    union bpf_attr attributes;
    int count = 0;

    /* It starts from the packet's length, so the verifier cannot work the product out. */
    code[count++] = (struct bpf_insn){.code = BPF_LDX | BPF_MEM | BPF_W, .src_reg = BPF_REG_1};
    while (steps--)
        code[count++] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_X};
    /* Returning 0 drops the packet, so nobody has to read the socket. */
    code[count++] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K};
    code[count++] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};

    memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    attributes.insns = (uintptr_t)code;
    attributes.insn_cnt = count;
    attributes.license = (uintptr_t)"";
    strncpy(attributes.prog_name, name, sizeof attributes.prog_name - 1);
    return syscall(SYS_bpf, BPF_PROG_LOAD, &attributes, sizeof attributes);
}

static void send_packets(long unused)
{
    for (int i = 0; i < 100; i++)
        send(sockets[0], "x", 1, 0);
}

int main(int argc, char **argv)
{
    char line[16];
    int program = load(argv[1], atoi(argv[2]));

    if (program < 0) {
        perror("bpf");
        return REFUSED;
    }
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets)
        || setsockopt(sockets[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program)) {
        perror("socket");
        return 1;
    }
    while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin))
        burn_for(send_packets, 0.3);
    return 0;
}
