/* Floats of 16 bits. They only store values that they hold exactly, so nothing here rounds. */

INLINE vf vf_widen(const uint16_t *p, const int format) {
    return format == KI_BFLOAT16 ? (vf)(vu_load_halves(p) << 16) : vf_load_float16(p);
}

/* The float16 with this value, if there is one. */
INLINE vu float16_bits(vf x) {
    vf a = vf_abs(x);
    vu normal = ((vu)a >> 13) - ((127 - 15) << 10), special = ((vu)a >> 13 & 0x3ff) | 0x7c00;
    vu subnormal = (vu)(a + 0.5f) - (vu)vf_set(0.5f); /* the last bit of 0.5 is 2^-24 */
    vf large = vf_select(a < 65536, (vf)normal, (vf)special);
    return (vu)vf_select(a < 0x1p-14f, (vf)subnormal, large) | ((vu)x >> 16 & 0x8000);
}

static void widen(float *out, const uint16_t *x, int format, int count) {
    EACH_VECTOR(count, {
        uint16_t halves[LANES] = {0};
        memcpy(halves, x + i, n * sizeof *x);
        vf_write(out + i, vf_widen(halves, format), n);
    });
}

static int narrow(uint16_t *out, const float *x, int format, int count) {
    vu lost = {0};
    EACH_VECTOR(count, {
        uint16_t halves[LANES];
        vf value = vf_read(x + i, n);
        vu_store_halves(halves, format == KI_BFLOAT16 ? (vu)value >> 16 : float16_bits(value));
        lost |= (vu)vf_widen(halves, format) ^ (vu)value;
        memcpy(out + i, halves, n * sizeof *out);
    });
    return vf_peak(vf_select(lost != 0, vf_set(1), vf_set(0))) == 0;
}
