// Functions with every kind of frame that a compiler makes, to be built without unwind tables.
// It needs no headers, so that it can be compiled for another architecture.

#define NOINLINE __attribute__((noinline))

void abort(void);
void qsort(void *, unsigned long, unsigned long, int (*)(const void *, const void *));

static volatile long sink;

NOINLINE static long leaf(long x) { return x * 3 + sink; }

NOINLINE static void touch(volatile char *bytes, long size) { bytes[0] = bytes[size - 1] = 1; }

NOINLINE static long saves_registers(long a, long b, long c) {
    long d = leaf(a), e = leaf(b), f = leaf(c);
    return leaf(a + d) + b * e + c * f + a * d;
}

NOINLINE static long shrink_wrapped(long x) { return x < 2 ? x : leaf(x) + leaf(x + 1); }

NOINLINE static long tail_calls(long x) { return x & 1 ? leaf(x) : saves_registers(x, 1, 2); }

NOINLINE static long recursive(long x) {
    return x < 2 ? sink : recursive(x - 1) ^ recursive(x - 2);
}

NOINLINE static long variable_length(long count) {
    for (long i = 1; i <= count; i++) {
        char bytes[40 * i];
        touch(bytes, 40 * i);
    }
    return sink;
}

NOINLINE static long realigned(long x) {
    _Alignas(128) char bytes[200];
    touch(bytes, sizeof bytes);
    return x + bytes[0];
}

NOINLINE static long both(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    _Alignas(64) char bytes[64];
    touch(__builtin_alloca(a + 16), a + 16);
    touch(bytes, sizeof bytes);
    return b + c + d + e + f + g + h + i;
}

NOINLINE static long large(long x) {
    char bytes[40000];
    touch(bytes, sizeof bytes);
    return x + bytes[0];
}

NOINLINE static long may_abort(long x) {
    if (leaf(x) == -1)
        abort();
    return leaf(x + 1) + x;
}

NOINLINE static long jump_table(long x) {
    long y = leaf(x);
    switch (x) {
    case 0: return leaf(y) + 1;
    case 1: y += shrink_wrapped(y); break;
    case 2: y *= tail_calls(y); break;
    case 3: return realigned(y) - x;
    case 4: y = both(sink, x, y, x, y, sink, sink, x, y); break;
    case 5: y -= may_abort(y); break;
    case 6: sink = 0; break;
    }
    return y + leaf(y);
}

NOINLINE static long threaded(const char *program) {
    static const void *const steps[] = {&&end, &&add, &&call};
    // It must have a frame. Without one, its jumps could as well be tail calls.
    long (*volatile unknown)(long) = leaf;
    long x = unknown(1);
    goto *steps[(int)*program++];
add:
    x += sink;
    goto *steps[(int)*program++];
call:
    x += leaf(x);
    goto *steps[(int)*program++];
end:
    return x;
}

static int compare(const void *a, const void *b) { return leaf(*(long *)a) < leaf(*(long *)b); }

long run_shapes(int scale) {
    long results[12];
    for (int i = 0; i < 8; i++)
        results[i] = jump_table(i) + tail_calls(i) + shrink_wrapped(i);
    results[8] = recursive(3 + scale);
    results[9] = variable_length(2 + scale);
    results[10] = large(scale) + both(scale, sink, sink, sink, sink, sink, sink, sink, sink);
    results[11] = threaded(scale ? "\1\2\2\1" : "\2");
    qsort(results, 12, sizeof results[0], compare);
    return results[0];
}
