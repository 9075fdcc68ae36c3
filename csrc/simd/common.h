/* What every instruction set shares, in the vector syntax of GCC and Clang.
 *
 * An instruction set's header defines LANES, TILE_ROWS, TILE_VECTORS, vectors of LANES floats, int32 and
 * uint32 (vf, vi and vu), and:
 *   vf_set(x)          x in every lane
 *   vf_fma(a, b, c)    a * b + c
 *   vf_min, vf_max     NaN if the second operand is; either operand if only the first is NaN
 *   vf_sqrt(x)
 *   vf_zip(a, b, out)  a0 b0 a1 b1 ... in out[0] and out[1]
 *   vf_sum, vf_peak    the sum and the largest of the lanes
 * With a dot product of bytes it defines BYTE_OFFSET (see ki_kernels) and:
 *   vf_dot_bytes(a, b, c)  on the lanes' bits: the int32 c plus four products of bytes, where b's are signed
 * With FAST_INT16 it defines vf_dot_pairs and vf_scale_pairs, as x86_dots.h does.
 * It may also define the functions that are guarded here, if it has faster ones. */

#define ROUNDER 0x1.8p23f /* adding it leaves the nearest integer in the low bits */

INLINE vf vf_load(const void *p) {
    vf x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void vf_store(void *p, vf x) { memcpy(p, &x, sizeof x); }

#ifndef HAS_PARTIAL_ACCESS
typedef float __attribute__((aligned(1))) unaligned_float; /* copies take words at any address */

/* The first 1 to LANES elements; other lanes load as 0. */
INLINE vf vf_load_part(const float *p, int count) {
    if (count == LANES) return vf_load(p);
    vf x = vf_set(0);
    for (int i = 0; i < count; i++) x[i] = ((const unaligned_float *)p)[i];
    return x;
}

INLINE void vf_store_part(float *p, vf x, int count) {
    if (count == LANES) return vf_store(p, x);
    for (int i = 0; i < count; i++) ((unaligned_float *)p)[i] = x[i];
}
#endif

#ifndef HAS_LDEXP
/* x * 2^n for whole n from -252 to 254, in two steps so that the result may underflow or overflow. */
INLINE vf vf_ldexp(vf x, vf n) {
    vu whole = (vu)(n + 0x1.8p23f) - (vu)vf_set(0x1.8p23f), half = (vu)((vi)whole >> 1);
    return x * (vf)((half + 127) << 23) * (vf)((whole - half + 127) << 23);
}
#endif

/* `mask` comes from a comparison: all ones or all zeros in each lane. */
INLINE vf vf_select(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

#ifndef FAST_INT16
#define FAST_INT16 0
/* On the lanes' bits: the int32 c plus two products of int16, wrapping round. */
INLINE vf vf_dot_pairs(vf a, vf b, vf c) {
    vi low = ((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16), high = ((vi)a >> 16) * ((vi)b >> 16);
    return (vf)((vu)c + (vu)low + (vu)high);
}
#endif

#ifndef HAS_NARROW_ACCESS
/* LANES narrow integers in memory. Loads extend with zeros, and stores keep the low bits. */
INLINE vu vu_load_halves(const uint16_t *p) {
    vu x;
    UNROLL for (int i = 0; i < LANES; i++) x[i] = p[i];
    return x;
}

INLINE vu vu_load_bytes(const uint8_t *p) {
    vu x;
    UNROLL for (int i = 0; i < LANES; i++) x[i] = p[i];
    return x;
}

INLINE void vu_store_halves(uint16_t *p, vu x) { UNROLL for (int i = 0; i < LANES; i++) p[i] = (uint16_t)x[i]; }
INLINE void vu_store_bytes(uint8_t *p, vu x) { UNROLL for (int i = 0; i < LANES; i++) p[i] = (uint8_t)x[i]; }

/* No step makes a subnormal float, which a product would flush. */
INLINE vf vf_load_float16(const uint16_t *p) {
    vu half = vu_load_halves(p), exponent = half & 0x7c00, bits = ((half & 0x7fff) << 13) + ((127 - 15) << 23);
    vf large = vf_select(exponent == 0x7c00, (vf)(bits | 0x7f800000), (vf)bits);
    vf value = vf_select(exponent == 0, (vf)(bits + (1 << 23)) - 0x1p-14f, large);
    return (vf)((vu)value | (half & 0x8000) << 16);
}
#endif

static const int32_t lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE vf vf_keep_first(vf x, int count, float filler) {
    return vf_select((vi)vf_load(lane_numbers) < count, x, vf_set(filler));
}

/* Lane i gets lane i ^ bits. */
INLINE vf vf_exchange(vf x, int bits) {
#ifdef __clang__
    vf y;
    UNROLL for (int i = 0; i < LANES; i++) y[i] = x[i ^ bits];
    return y;
#else
    return __builtin_shuffle(x, (vi)vf_load(lane_numbers) ^ bits);
#endif
}

/* These two cost nothing extra where the compiler knows that count is LANES. */
INLINE vf vf_read(const float *p, int count) {
    return __builtin_constant_p(count) && count == LANES ? vf_load(p) : vf_load_part(p, count);
}

INLINE void vf_write(float *p, vf x, int count) {
    if (__builtin_constant_p(count) && count == LANES) vf_store(p, x);
    else vf_store_part(p, x, count);
}

/* Runs the statements for each vector of a block, with `i` its offset and `n` its length. */
#define EACH_VECTOR(count, ...)                                                                             \
    do {                                                                                                    \
        int i = 0;                                                                                          \
        for (; i + LANES <= (count); i += LANES) {                                                          \
            const int n = LANES;                                                                            \
            __VA_ARGS__;                                                                                    \
        }                                                                                                   \
        if (i < (count)) {                                                                                  \
            const int n = (count) - i;                                                                      \
            __VA_ARGS__;                                                                                    \
        }                                                                                                   \
    } while (0)

INLINE int smaller(int a, int b) { return a < b ? a : b; }
