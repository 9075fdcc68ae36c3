/* Any CPU: the compiler maps these onto whatever vectors its baseline has. See common.h. */

#define LANES 4
#define TILE_ROWS 4
#define TILE_VECTORS 2

typedef float vf __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef uint32_t vu __attribute__((vector_size(16)));

INLINE float lesser(float a, float b) { return a < b ? a : b; }
INLINE float greater(float a, float b) { return a > b ? a : b; }

INLINE vf vf_set(float x) { return (vf){x, x, x, x}; }
INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
INLINE vf vf_sqrt(vf x) { return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE float vf_sum(vf x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE float vf_peak(vf x) { return greater(greater(x[0], x[2]), greater(x[1], x[3])); }

INLINE vf vf_min(vf a, vf b) {
    return (vf){lesser(a[0], b[0]), lesser(a[1], b[1]), lesser(a[2], b[2]), lesser(a[3], b[3])};
}

INLINE vf vf_max(vf a, vf b) {
    return (vf){greater(a[0], b[0]), greater(a[1], b[1]), greater(a[2], b[2]), greater(a[3], b[3])};
}

INLINE void vf_zip(vf a, vf b, vf out[2]) {
    out[0] = (vf){a[0], b[0], a[1], b[1]};
    out[1] = (vf){a[2], b[2], a[3], b[3]};
}
