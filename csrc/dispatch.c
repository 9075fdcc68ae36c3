/* Which tables of kernels this CPU can run. */
#include "kernels.h"

extern const ki_kernels ki_generic, ki_avx2, ki_avx512, ki_neon;

int ki_instruction_sets(ki_instruction_set *found) {
    int count = 0;
    found[count++] = (ki_instruction_set){"generic", &ki_generic};
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma"))) return count;
    found[count++] = (ki_instruction_set){"avx2", &ki_avx2};
    if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
        found[count++] = (ki_instruction_set){"avx512", &ki_avx512};
#elif defined(__aarch64__)
    found[count++] = (ki_instruction_set){"neon", &ki_neon};
#endif
    return count;
}
