/* AVX-512 F, BW, DQ and VL, with or without VNNI. See common.h for what each function does. */
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 3

typedef float vf __attribute__((vector_size(64)));
typedef int32_t vi __attribute__((vector_size(64)));
typedef uint32_t vu __attribute__((vector_size(64)));

INLINE vf vf_set(float x) { return _mm512_set1_ps(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }
INLINE float vf_sum(vf x) { return _mm512_reduce_add_ps(x); }
INLINE float vf_peak(vf x) { return _mm512_reduce_max_ps(x); }

INLINE void vf_zip(vf a, vf b, vf out[2]) {
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[0] = _mm512_permutex2var_ps(a, low, b);
    out[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b);
}

#define HAS_PARTIAL_ACCESS
INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1u << count) - 1); }
INLINE vf vf_load_part(const float *p, int count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), CHECKED(p, count));
}
INLINE void vf_store_part(float *p, vf x, int count) {
    _mm512_mask_storeu_ps(CHECKED(p, count), first_lanes(count), x);
}

#define HAS_LDEXP
INLINE vf vf_ldexp(vf x, vf n) { return _mm512_scalef_ps(x, n); }

#define HAS_NARROW_ACCESS
INLINE vu vu_load_halves(const uint16_t *p) { return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((void *)p)); }
INLINE vu vu_load_bytes(const uint8_t *p) { return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((void *)p)); }
INLINE void vu_store_halves(uint16_t *p, vu x) { *(__m256i_u *)p = _mm512_cvtepi32_epi16((__m512i)x); }
INLINE void vu_store_bytes(uint8_t *p, vu x) { _mm_storeu_si128((void *)p, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE vf vf_load_float16(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((void *)p)); }

#ifdef __AVX512VNNI__
#define VNNI ""
#endif
#include "x86_dots.h"
