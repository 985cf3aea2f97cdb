/* Which of LLVM's features this CPU has. */

#if defined(__x86_64__)
#include <cpuid.h>

/* Words of `cpuid`. A hypervisor takes a long time over each, so they are read once. */
enum { LEAF_1_C, LEAF_7_B, LEAF_7_C, LEAF_7_D, LEAF_7_1_A, EXTENDED_C, CPU_WORDS };
/* The registers that the system must save for a feature, as bits of XCR0. */
enum { XMM = 0, YMM = 0x06, ZMM = 0xE6 };

static const struct feature { const char *name; int word, bit, saved; } FEATURES[] = {
    {"sse3", LEAF_1_C, 0, XMM},       {"ssse3", LEAF_1_C, 9, XMM},
    {"sse4.1", LEAF_1_C, 19, XMM},    {"sse4.2", LEAF_1_C, 20, XMM},
    {"movbe", LEAF_1_C, 22, XMM},     {"popcnt", LEAF_1_C, 23, XMM},
    {"bmi", LEAF_7_B, 3, XMM},        {"bmi2", LEAF_7_B, 8, XMM},
    {"lzcnt", EXTENDED_C, 5, XMM},    {"fma", LEAF_1_C, 12, YMM},
    {"avx", LEAF_1_C, 28, YMM},       {"f16c", LEAF_1_C, 29, YMM},
    {"avx2", LEAF_7_B, 5, YMM},       {"avxvnni", LEAF_7_1_A, 4, YMM},
    {"avx512f", LEAF_7_B, 16, ZMM},   {"avx512dq", LEAF_7_B, 17, ZMM},
    {"avx512cd", LEAF_7_B, 28, ZMM},  {"avx512bw", LEAF_7_B, 30, ZMM},
    {"avx512vl", LEAF_7_B, 31, ZMM},  {"avx512vbmi", LEAF_7_C, 1, ZMM},
    {"avx512vnni", LEAF_7_C, 11, ZMM}, {"avx512bf16", LEAF_7_1_A, 5, ZMM},
};

struct cpu { unsigned words[CPU_WORDS], saved; };

static struct cpu this_cpu(void) {
    struct cpu cpu = {0};
    unsigned *words = cpu.words, subleaves = 0, other;
    __get_cpuid(1, &other, &other, &words[LEAF_1_C], &other);
    __get_cpuid_count(7, 0, &subleaves, &words[LEAF_7_B], &words[LEAF_7_C], &words[LEAF_7_D]);
    if (subleaves) __get_cpuid_count(7, 1, &words[LEAF_7_1_A], &other, &other, &other);
    __get_cpuid(0x80000001, &other, &other, &words[EXTENDED_C], &other);
    bool has_xgetbv = words[LEAF_1_C] >> 27 & 1;
    if (has_xgetbv) __asm__ volatile("xgetbv" : "=a"(cpu.saved), "=d"(other) : "c"(0));
    return cpu;
}

static bool has_feature(const struct cpu *cpu, const char *name) {
    for (const struct feature *x = FEATURES; x < FEATURES + COUNT(FEATURES); x++)
        if (!strcmp(x->name, name))
            return cpu->words[x->word] >> x->bit & 1 && (cpu->saved & x->saved) == x->saved;
    return false;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static const struct feature { const char *name; int word, bit; } FEATURES[] = {
    {"neon", 0, 1}, {"fullfp16", 0, 10}, {"dotprod", 0, 20}, {"i8mm", 1, 13}, {"bf16", 1, 14},
};

struct cpu { unsigned long words[2]; };

static struct cpu this_cpu(void) {
    return (struct cpu){{getauxval(AT_HWCAP), getauxval(AT_HWCAP2)}};
}

static bool has_feature(const struct cpu *cpu, const char *name) {
    for (const struct feature *x = FEATURES; x < FEATURES + COUNT(FEATURES); x++)
        if (!strcmp(x->name, name)) return cpu->words[x->word] >> x->bit & 1;
    return false;
}

#else
/* The code for a Mac asks only what every ARM Mac has. A WebAssembly engine refuses a whole module
 * for an instruction that it lacks. */

struct cpu { char nothing; };
static struct cpu this_cpu(void) { return (struct cpu){0}; }
static bool has_feature(const struct cpu *cpu, const char *name) { return true; }
#endif
