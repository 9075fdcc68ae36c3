/* AVX2 with FMA and F16C. See common.h for what each function does. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

typedef float vf __attribute__((vector_size(32)));

INLINE vf vf_set(float x) { return _mm256_set1_ps(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf vf_sqrt(vf x) { return _mm256_sqrt_ps(x); }

INLINE float vf_sum(vf x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float vf_peak(vf x) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE void vf_zip(vf a, vf b, vf out[2]) {
    vf low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    out[0] = _mm256_permute2f128_ps(low, high, 0x20);
    out[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

#define HAS_PARTIAL_ACCESS
INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vf vf_load_part(const float *p, int count) { return _mm256_maskload_ps(p, first_lanes(count)); }

INLINE void vf_store_part(float *p, vf x, int count) {
    if (count == LANES) _mm256_storeu_ps(p, x); /* masked stores are slow on AMD */
    else _mm256_maskstore_ps(p, first_lanes(count), x);
}
