/* 64-bit Arm. See common.h for what each function does. */
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 4

typedef float32x4_t vf;

INLINE vf vf_set(float x) { return vdupq_n_f32(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_min(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf vf_max(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }
INLINE float vf_sum(vf x) { return vaddvq_f32(x); }
INLINE float vf_peak(vf x) { return vmaxvq_f32(x); }

INLINE void vf_zip(vf a, vf b, vf out[2]) {
    out[0] = vzip1q_f32(a, b);
    out[1] = vzip2q_f32(a, b);
}
