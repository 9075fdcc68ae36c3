/* Weights on a grid that a model gives: a value is (integer - zero) * scale, exactly as ONNX defines it. */

INLINE int is_paired(int format) { return format == KI_PAIRED8 || format == KI_PAIRED4; }
INLINE int field_bits(int format) { return format == KI_GRID4 || format == KI_PAIRED4 ? 4 : 8; }

typedef struct {
    vf scale, zero;
} grid;

INLINE grid load_grid(const char *header, const int format) {
    if (!is_paired(format)) return (grid){vf_load(header), vf_load(header + TILE_VECTORS * sizeof(vf))};
    vu both = (vu)vf_load(header), low = both & 0xffff, high = both >> 16;
    return (grid){(vf)(low | low << 16), (vf)(high | high << 16)};
}

/* Step k of these words, as floats or as pairs of int16. */
INLINE vf unpack_step(vu words, const int k, grid on, const int format) {
    const int bits = field_bits(format), ones = (1 << bits) - 1;
#if FAST_INT16
    if (is_paired(format)) {
        const int top = 15 - bits, shift = top - k * bits;
        vu fields = (shift > 0 ? words << (shift & 31) : words >> (-shift & 31)) & (ones << top) * 0x10001;
        return vf_scale_pairs((vf)fields, on.zero, on.scale);
    }
#endif
    vi integers = (vi)(words >> (k % 2 * 16 + k / 2 * bits) & ones);
    return (__builtin_convertvector(integers, vf) - on.zero) * on.scale;
}

/* Unpacks `steps` of the depth, group by group, and adds their products to the sums. With no rows it writes them
 * to `out` instead. */
INLINE void unpack_groups(sums_t sums, float *out, const ki_tile *tile, cursor *at, int steps, const int format,
                          const int rows, const int vectors) {
    enum { ROW_BYTES = TILE_VECTORS * sizeof(vf) };
    const int word_steps = (is_paired(format) ? 16 : 32) / field_bits(format), group_steps = tile->group_steps;
    const int lines = (ROW_BYTES * 5 / 4 / word_steps + 63) / 64;
    const ptrdiff_t a_stride = tile->a_stride, prefetch_step = tile->prefetch_step;
    const float *a = at->a;
    const char *b = at->b, *prefetch = at->prefetch;
    for (; steps > 0; steps -= group_steps) {
        grid grids[TILE_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) grids[j] = load_grid(b + j * sizeof(vf), format);
        b += (is_paired(format) ? 1 : 2) * ROW_BYTES;
        for (int left = smaller(steps, group_steps); left > 0; left -= word_steps, b += ROW_BYTES)
            UNROLL for (int k = 0; k < word_steps; k++) {
                if (k >= left) break;
                UNROLL for (int j = 0; j < vectors; j++) {
                    vf right = unpack_step((vu)vf_load(b + j * sizeof(vf)), k, grids[j], format);
                    if (!rows) vf_store(out + j * LANES, right);
                    UNROLL for (int i = 0; i < rows; i++)
                        sums[i][j] = multiply_add(vf_set(a[i * a_stride]), right, sums[i][j],
                                                  is_paired(format) ? KI_INT16 : KI_FLOAT32);
                }
                if (rows) {
                    UNROLL for (int j = 0; j < lines; j++) __builtin_prefetch(prefetch + 64 * j, 0, 2);
                    a++, prefetch += prefetch_step;
                } else out += TILE_VECTORS * LANES;
            }
    }
    *at = (cursor){a, b, prefetch};
}

INLINE void unpack_panel(float *out, const ki_tile *tile, const int format) {
    enum { WIDTH = TILE_VECTORS * LANES };
    cursor at = {NULL, tile->b, NULL};
    if (!is_paired(format)) return unpack_groups(NULL, out, tile, &at, tile->steps, format, 0, TILE_VECTORS);
    for (int left = tile->steps; left > 0; left -= tile->block_steps) {
        const int steps = smaller(left, tile->block_steps);
        memcpy(out, at.b, sizeof(float[WIDTH]));
        at.b += sizeof(float[WIDTH]);
        unpack_groups(NULL, out + WIDTH, tile, &at, steps, format, 0, TILE_VECTORS);
        out += (1 + steps) * WIDTH;
    }
}

static void unpack_grid(float *out, const ki_tile *tile, int format) {
    if (format == KI_GRID8) unpack_panel(out, tile, KI_GRID8);
    else if (format == KI_GRID4) unpack_panel(out, tile, KI_GRID4);
#if FAST_INT16
    else if (format == KI_PAIRED8) unpack_panel(out, tile, KI_PAIRED8);
    else unpack_panel(out, tile, KI_PAIRED4);
#endif
}

/* The same bits as unpack_grid and then a tile of KI_FLOAT32 or KI_INT16 give. */
INLINE void multiply_grid(const ki_tile *tile, const int format, const int rows, const int vectors) {
    cursor at = {tile->a, tile->b, tile->prefetch};
    const int block_steps = is_paired(format) ? tile->block_steps : tile->steps;
    for (int block = 0, left = tile->steps; left > 0; block++, left -= block_steps) {
        const char *scales = at.b;
        if (is_paired(format)) at.b += tile->b_stride;
        sums_t sums;
        EACH_SUM sums[i][j] = vf_set(0);
        unpack_groups(sums, NULL, tile, &at, smaller(left, block_steps), format, rows, vectors);
        if (is_paired(format)) scale_sums(sums, tile, scales, block, rows, vectors);
        store_sums(sums, tile, tile->accumulate || block, left <= block_steps, rows, vectors);
    }
}

MULTIPLY(KI_GRID8, multiply_grid, KI_GRID_ROWS)
MULTIPLY(KI_GRID4, multiply_grid, KI_GRID_ROWS)
#if FAST_INT16
MULTIPLY(KI_PAIRED8, multiply_grid, KI_GRID_ROWS)
MULTIPLY(KI_PAIRED4, multiply_grid, KI_GRID_ROWS)
#endif
