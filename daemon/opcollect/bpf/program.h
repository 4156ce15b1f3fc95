/* What each BPF object has in common: its licence, its links to the loader, and the helpers. */
#pragma once

#include <stdint.h>

#define SECTION(name) __attribute__((section(name), used))

/* The kernel offers the helpers that read memory and write samples only under such a licence. */
SECTION(".license") const char license[] = "Dual BSD/GPL";
SECTION(".digest") const char digest[] = SOURCE_DIGEST;

/* The loader puts a map or a number in place of each such name. The verifier then takes the number
 * as a constant, and ignores the code that it rules out. */
#define LOADED(type, name) ({ type value_; __asm__("%0 = " #name " ll" : "=r"(value_)); value_; })
#define MAP(name) LOADED(void *, name)
#define CONSTANT(name) LOADED(uint64_t, name)
/* Keeps the compiler from using another copy of a value than the one whose bounds were checked. */
#define PIN(value) __asm__ volatile("" : "+r"(value))

/* Multiply by this to choose between two values. The verifier would follow both ways of a branch,
 * and since Linux commit bffacdb80b93 both values of a mask that is all ones or none. */
static inline __attribute__((always_inline)) uint64_t sign_bit(uint64_t value)
{
    PIN(value);
    value >>= 63;
    PIN(value); /* Or the compiler would turn the product into such a mask. */
    return value;
}

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static uint64_t (*const monotonic_ns)(void) = (void *)5;
static uint32_t (*const processor_id)(void) = (void *)8;
static long (*const tail_call)(void *context, void *map, uint32_t index) = (void *)12;
static uint64_t (*const current_pid_tgid)(void) = (void *)14;
static long (*const event_output)(void *context, void *map, uint64_t index, void *data,
                                  uint64_t size) = (void *)25;
static const char *(*const task_address)(void) = (void *)35;
static long (*const event_value)(void *context, uint64_t *values, uint32_t size) = (void *)56;
static long (*const read_user)(void *target, uint32_t size, uint64_t address) = (void *)112;
static long (*const read_kernel)(void *target, uint32_t size, const void *source) = (void *)113;
static long (*const pid_tgid_in)(uint64_t device, uint64_t inode, uint32_t *ids,
                                 uint32_t size) = (void *)120;
static void *(*const current_task)(void) = (void *)158;
static void *(*const task_registers)(void *task) = (void *)175;

enum { DROP_SAMPLE, KEEP_SAMPLE };
/* What event_output returns for a full ring. The kernel then counts one sample as lost. */
enum { NO_SPACE = -28 };
