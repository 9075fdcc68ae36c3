/* AVX2 with FMA and F16C, with or without AVX-VNNI. See common.h for what each function does. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

typedef float vf __attribute__((vector_size(32)));
typedef int32_t vi __attribute__((vector_size(32)));
typedef uint32_t vu __attribute__((vector_size(32)));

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

INLINE vf vf_load_part(const float *p, int count) { return _mm256_maskload_ps(CHECKED(p, count), first_lanes(count)); }

INLINE void vf_store_part(float *p, vf x, int count) {
    if (count == LANES) _mm256_storeu_ps(p, x); /* masked stores are slow on AMD */
    else _mm256_maskstore_ps(CHECKED(p, count), first_lanes(count), x);
}

#define HAS_NARROW_ACCESS
INLINE vu vu_load_bytes(const uint8_t *p) { return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64((void *)p)); }
INLINE vu vu_load_halves(const uint16_t *p) { return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((void *)p)); }
INLINE vf vf_load_float16(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((void *)p)); }

/* Each lane must fit 16 bits. */
INLINE __m128i pack_halves(vu x) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE void vu_store_halves(uint16_t *p, vu x) { _mm_storeu_si128((void *)p, pack_halves(x & 0xffff)); }

INLINE void vu_store_bytes(uint8_t *p, vu x) {
    __m128i halves = pack_halves(x & 0xff);
    _mm_storel_epi64((void *)p, _mm_packus_epi16(halves, halves));
}

#ifdef __AVXVNNI__
#define VNNI "%{vex%} "
#endif
#include "x86_dots.h"
