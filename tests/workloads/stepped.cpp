// Calls into real libraries, for stepper.c.
//
//   stepped WORKLOAD SCALE [LIBRARY]
//
// A workload runs twice. The first time, which loads and sets up, is not stepped.
#include <dlfcn.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cmath>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#define NOINLINE __attribute__((noinline))

static void *library;
static int scale;
static volatile double sink;

// Calls a function of the library whose arguments are all words.
template <typename... Arguments> static long call(const char *name, Arguments... arguments) {
    static std::map<const char *, void *> found;
    void *&function = found[name];
    if (!function && !(function = dlsym(library, name))) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return ((long (*)(Arguments...))function)(arguments...);
}

static void blas() {
    enum { MAX = 64 };
    alignas(64) static double a[2 * MAX * MAX], b[2 * MAX * MAX], c[2 * MAX * MAX];
    static float single[2 * MAX * MAX];
    int n = 7 + 8 * scale, one = 1, pivots[MAX], info;
    double alpha[] = {1.5, 0.5};
    float factor[] = {1.5, 0.5};
    if (a[0] == 0)
        for (int i = 0; i < 2 * n * n; i++)
            a[i] = b[i] = single[i] = i % (n + 1) ? 1.0 / (i + 2) : n;
    call("dgemm_", "N", "N", &n, &n, &n, alpha, a, &n, b, &n, alpha, c, &n);
    call("dgemv_", "T", &n, &n, alpha, a, &n, b, &one, alpha, c, &one);
    call("ddot_", &n, a, &one, b, &one);
    call("dnrm2_", &n, a, &one);
    call("idamax_", &n, a, &one);
    call("daxpy_", &n, alpha, a, &one, c, &one);
    call("dcopy_", &n, a, &one, c, &one);
    call("dtrsm_", "L", "L", "N", "N", &n, &n, alpha, a, &n, c, &n);
    call("sgemm_", "N", "T", &n, &n, &n, factor, single, &n, single, &n, factor, c, &n);
    call("zgemm_", "N", "N", &n, &n, &n, alpha, a, &n, b, &n, alpha, c, &n);
    call("dtrmm_", "R", "U", "N", "N", &n, &n, alpha, a, &n, c, &n);
    call("dgetrf_", &n, &n, b, &n, pivots, &info);
}

static void digests() {
    static unsigned char data[1024], out[1024], key[512], state[256];
    long size = 128 * (2 + scale);
    for (const char *name : {"SHA512", "SHA256", "SHA1", "MD5"}) {
        std::string prefix = name;
        void *functions[3];
        int index = 0;
        for (const char *step : {"_Init", "_Update", "_Final"})
            functions[index++] = dlsym(library, (prefix + step).c_str());
        ((int (*)(void *))functions[0])(state);
        ((int (*)(void *, void *, long))functions[1])(state, data, size);
        ((int (*)(void *, void *))functions[2])(out, state);
    }
    call("AES_set_encrypt_key", data, 128, key);
    call("AES_cbc_encrypt", data, out, 64L, key, state, 1);
}

static void bignum() {
    static unsigned char bytes[128];
    static long context = call("BN_CTX_new"), result = call("BN_new");
    static long moduli[2], forms[2], base, power;
    if (!base) {
        memset(bytes, 0xC5, sizeof bytes);
        base = call("BN_bin2bn", bytes, 31, 0L), power = call("BN_bin2bn", bytes, 1, 0L);
        for (int i = 0; i < 2; i++) {
            moduli[i] = call("BN_bin2bn", bytes, i ? 64 * (1 + (scale > 1)) : 48, 0L);
            call("BN_MONT_CTX_set", forms[i] = call("BN_MONT_CTX_new"), moduli[i], context);
        }
    }
    call("BN_mul", result, moduli[0], moduli[1], context);
    for (int i = 0; i < 2; i++)
        call("BN_mod_exp_mont", result, base, power, moduli[i], context, forms[i]);
    call("BN_mod_exp_mont_consttime", result, base, power, moduli[1], context, forms[1]);
}

static void gmp() {
    static char text[8192];
    long a[2], b[2], c[2];
    call("__gmpz_init", a), call("__gmpz_init", b), call("__gmpz_init", c);
    call("__gmpz_ui_pow_ui", a, 3L, 900L * scale), call("__gmpz_fac_ui", b, 100L * scale);
    call("__gmpz_mul", c, a, b), call("__gmpz_add", c, c, a), call("__gmpz_tdiv_q", c, c, b);
    call("__gmpz_sqrt", a, c), call("__gmpz_gcd", c, a, b), call("__gmpz_get_str", text, 10, a);
}

static int compare(const void *a, const void *b) { return strcmp((char *)a, (char *)b); }

static void libc() {
    char texts[32][64];
    int count = 4 * scale;
    for (int i = 0; i < count; i++) {
        double x = 0.37 + 1e3 * i * i;
        x = sin(x) + exp(1 / x) + pow(x, 0.3) + lgamma(x) + atan2(x, 3) + j0(x) + powl(x, 1.5L);
        snprintf(texts[i], sizeof texts[i], "%g %d %s", x, i, "text");
        sink = strtod(texts[i], nullptr);
        free(realloc(strdup(texts[i]), 5000));
    }
    qsort(texts, count, sizeof texts[0], compare);
    if (vfork() == 0)
        _exit(0);
    wait(nullptr);
}

NOINLINE static void thrower(int depth) {
    std::vector<int> cleaned_up(depth + 1);
    if (depth == 0)
        throw std::runtime_error("thrown");
    thrower(depth - 1);
    sink = cleaned_up[0];
}

NOINLINE static void rethrower() {
    try {
        thrower(scale);
    } catch (const std::exception &) {
        throw;
    }
}

static void throws() {
    try {
        rethrower();
    } catch (const std::exception &error) {
        sink = strlen(error.what());
    }
}

static ucontext_t outer, inner;
static jmp_buf buffer;

NOINLINE static void leap(int depth) {
    if (depth == 0 && scale)
        longjmp(buffer, 1);
    if (depth)
        leap(depth - 1);
    sink = depth;
}

static void coroutine() {
    for (int i = 0; i < 3; i++) {
        sink = cbrt(sink + i);
        swapcontext(&inner, &outer);
    }
}

static void contexts() {
    static char stack[65536];
    getcontext(&inner);
    inner.uc_stack = {stack, 0, sizeof stack - 4096}, inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    for (int i = 0; i < 4; i++)
        swapcontext(&outer, &inner);
    if (!setjmp(buffer))
        leap(3);
}

static void plugin() { sink = call("run_shapes", scale); }

int main(int argc, char **argv) {
    std::map<std::string, void (*)()> workloads = {
        {"blas", blas}, {"digests", digests}, {"bignum", bignum},     {"gmp", gmp},
        {"libc", libc}, {"throws", throws},   {"contexts", contexts}, {"plugin", plugin},
    };
    void (*workload)() = workloads.at(argv[1]);
    scale = atoi(argv[2]);
    if (argc > 3 && !(library = dlopen(argv[3], RTLD_LAZY))) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    sigset_t children;
    sigemptyset(&children), sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, nullptr);
    workload();
    raise(SIGUSR1);
    workload();
    raise(SIGUSR1);
}
