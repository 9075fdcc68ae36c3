/* One query's two products with the rows of a paged cache, which are read where they lie. */

#define UNROLL_FOUR _Pragma("GCC unroll 4")

INLINE const float *slot_row(const ki_slots *rows, int i) {
    const uint32_t slot = rows->slots[i];
    return rows->data + slot / KI_PAGE * rows->page_stride + slot % KI_PAGE * rows->size;
}

INLINE void score_sized(float *out, const float *x, ki_slots keys, ptrdiff_t ahead, const int size) {
    keys.size = size;
    for (int j = 0; j < keys.count; j++) {
        const float *key = slot_row(&keys, j);
        vf sum = vf_set(0);
        if (ahead) UNROLL_FOUR for (int i = 0; i < size; i += 16) __builtin_prefetch(key + ahead + i, 0, 2);
        int i = 0;
        UNROLL_FOUR for (; i + LANES <= size; i += LANES) sum = vf_fma(vf_load(x + i), vf_load(key + i), sum);
        if (i < size) sum = vf_fma(vf_load_part(x + i, size - i), vf_load_part(key + i, size - i), sum);
        out[j] = vf_sum(sum);
    }
}

/* A constant size spares the usual heads their loops. */
static void score_slots(float *out, const float *x, const ki_slots *keys, ptrdiff_t ahead) {
    if (keys->size == 64) score_sized(out, x, *keys, ahead, 64);
    else if (keys->size == 128) score_sized(out, x, *keys, ahead, 128);
    else score_sized(out, x, *keys, ahead, keys->size);
}

INLINE void mix_vectors(float *out, const float *weights, float factor, const ki_slots *values, ptrdiff_t ahead,
                        int accumulate, int at, const int vectors, int last) {
    vf sums[4] = {vf_set(0), vf_set(0), vf_set(0), vf_set(0)};
    for (int j = 0; j < values->count; j++) {
        const float *value = slot_row(values, j) + at;
        if (ahead) UNROLL for (int i = 0; i < vectors * LANES; i += 16) __builtin_prefetch(value + ahead + i, 0, 2);
        UNROLL for (int i = 0; i < vectors; i++)
            sums[i] = vf_fma(vf_set(weights[j]), vf_read(value + i * LANES, last), sums[i]);
    }
    UNROLL for (int i = 0; i < vectors; i++) {
        float *place = out + at + i * LANES;
        vf_write(place, accumulate ? sums[i] * factor + vf_read(place, last) : sums[i] * factor, last);
    }
}

static void mix_slots(float *out, const float *weights, float factor, const ki_slots *values, ptrdiff_t ahead,
                      int accumulate) {
    int at = 0;
    for (; at + 4 * LANES <= values->size; at += 4 * LANES)
        mix_vectors(out, weights, factor, values, ahead, accumulate, at, 4, LANES);
    for (; at < values->size; at += LANES)
        mix_vectors(out, weights, factor, values, ahead, accumulate, at, 1, smaller(values->size - at, LANES));
}
