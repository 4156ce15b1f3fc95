/* map_updates SECONDS: changes a BPF map, during which the kernel runs no program for a sample. */
#include <linux/bpf.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "burn.h"

static char value[1 << 20];
static int map;

static void update(long unused)
{
    uint32_t key = 0;
    union bpf_attr attributes = {.map_fd = map, .key = (uintptr_t)&key, .value = (uintptr_t)value};
    if (syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &attributes, sizeof attributes))
        exit(1);
}

int main(int count, char **words)
{
    union bpf_attr attributes = {
        .map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = sizeof value, .max_entries = 1};
    map = syscall(SYS_bpf, BPF_MAP_CREATE, &attributes, sizeof attributes);
    burn_for(update, atof(words[1]));
    return 0;
}
