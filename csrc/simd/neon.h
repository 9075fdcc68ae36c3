/* 64-bit Arm, with or without the dot product extension. See common.h for what each function does. */
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 4

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef uint32x4_t vu;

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

#define HAS_NARROW_ACCESS
INLINE vu vu_load_halves(const uint16_t *p) { return vmovl_u16(vld1_u16(p)); }
INLINE void vu_store_halves(uint16_t *p, vu x) { vst1_u16(p, vmovn_u32(x)); }
INLINE vf vf_load_float16(const uint16_t *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }

INLINE vu vu_load_bytes(const uint8_t *p) {
    uint32_t bytes;
    memcpy(&bytes, p, LANES);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void vu_store_bytes(uint8_t *p, vu x) {
    uint8x8_t bytes = vmovn_u16(vcombine_u16(vmovn_u32(x), vmovn_u32(x)));
    memcpy(p, &bytes, LANES);
}

#ifdef __ARM_FEATURE_DOTPROD
#define BYTE_OFFSET 0
INLINE vf vf_dot_bytes(vf a, vf b, vf c) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b)); /* casts would make GCC copy c */
    return c;
}
#endif
