/* Which tables of kernels this CPU can run. */
#include "kernels.h"

extern const ki_kernels ki_generic, ki_avx2, ki_avx2_vnni, ki_avx512, ki_avx512_vnni, ki_neon, ki_neon_dot;

#if defined(__x86_64__)
#include <cpuid.h>
#define HAS __builtin_cpu_supports

/* Older compilers have no name for it. */
static int has_avx_vnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
static int has_dot_product(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
static int has_dot_product(void) { return 1; }
#elif defined(__aarch64__)
static int has_dot_product(void) { return 0; }
#endif

int ki_instruction_sets(ki_instruction_set *found) {
    int count = 0;
    found[count++] = (ki_instruction_set){"generic", &ki_generic};
#if defined(__x86_64__)
    if (!(HAS("avx2") && HAS("fma"))) return count;
    found[count++] = (ki_instruction_set){"avx2", &ki_avx2};
    if (has_avx_vnni()) found[count++] = (ki_instruction_set){"avx2-vnni", &ki_avx2_vnni};
    if (!(HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))) return count;
    found[count++] = (ki_instruction_set){"avx512", &ki_avx512};
    if (HAS("avx512vnni")) found[count++] = (ki_instruction_set){"avx512-vnni", &ki_avx512_vnni};
#elif defined(__aarch64__)
    found[count++] = (ki_instruction_set){"neon", &ki_neon};
    if (has_dot_product()) found[count++] = (ki_instruction_set){"neon-dot", &ki_neon_dot};
#endif
    return count;
}
