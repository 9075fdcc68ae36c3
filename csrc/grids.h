/* Integers on a grid that a model gives: a value is (integer - zero) * scale, exactly as ONNX defines it. */

static void round_to_bytes(uint8_t *out, const float *x, float scale, int zero, int lowest, int count) {
    const vf low = vf_set(lowest - zero), high = vf_set(lowest + 255 - zero);
    EACH_VECTOR(count, {
        uint8_t bytes[LANES];
        vf ratio = vf_read(x + i, n) / scale, clamped = vf_select(ratio > low, vf_min(high, ratio), low);
        vu_store_bytes(bytes, (vu)(clamped + ROUNDER) + zero);
        memcpy(out + i, bytes, n);
    });
}

INLINE void dequantize_sized(float *out, const float *block, const int bits, int rows) {
    enum { WIDTH = TILE_VECTORS * LANES };
    vf scales[TILE_VECTORS], zeros[TILE_VECTORS];
    UNROLL for (int j = 0; j < TILE_VECTORS; j++)
        scales[j] = vf_load(block + j * LANES), zeros[j] = vf_load(block + WIDTH + j * LANES);
    for (const float *words = block + 2 * WIDTH; rows > 0; rows -= 32 / bits, words += WIDTH)
        UNROLL for (int k = 0; k < 32 / bits; k++, out += WIDTH)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) {
                if (k >= rows) return;
                vi integers = (vi)((vu)vf_load(words + j * LANES) >> k * bits & ((1 << bits) - 1));
                vf_store(out + j * LANES, (__builtin_convertvector(integers, vf) - zeros[j]) * scales[j]);
            }
}

static void dequantize(float *out, const char *block, int bits, int rows) {
    if (bits == 4) dequantize_sized(out, (const float *)block, 4, rows);
    else dequantize_sized(out, (const float *)block, 8, rows);
}
