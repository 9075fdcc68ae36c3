/* Which tables of kernels this CPU can run. */
#include "kernels.h"
#include "system.h"

extern const ki_kernels ki_generic, ki_avx2, ki_avx2_vnni, ki_avx512, ki_avx512_vnni, ki_neon, ki_neon_dot;

#ifdef KI_SOLE_TABLE /* a quick sanitized build, for the CPU that builds it */
int ki_instruction_sets(ki_instruction_set *found) {
    found[0] = (ki_instruction_set){KI_SOLE_NAME, &KI_SOLE_TABLE};
    return 1;
}
#else
int ki_instruction_sets(ki_instruction_set *found) {
    int count = 0;
    found[count++] = (ki_instruction_set){"generic", &ki_generic};
#if defined(__x86_64__)
    int features = ki_cpu_features();
    if (features & KI_AVX2) found[count++] = (ki_instruction_set){"avx2", &ki_avx2};
    if (features & KI_AVX2_VNNI) found[count++] = (ki_instruction_set){"avx2-vnni", &ki_avx2_vnni};
    if (features & KI_AVX512) found[count++] = (ki_instruction_set){"avx512", &ki_avx512};
    if (features & KI_AVX512_VNNI) found[count++] = (ki_instruction_set){"avx512-vnni", &ki_avx512_vnni};
#elif defined(__aarch64__)
    found[count++] = (ki_instruction_set){"neon", &ki_neon};
    if (ki_cpu_features() & KI_NEON_DOT) found[count++] = (ki_instruction_set){"neon-dot", &ki_neon_dot};
#endif
    return count;
}
#endif
