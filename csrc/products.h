/* The tiles of matrix products. Every element is summed in the order of the depth, whatever its tile. */

/* Adds the whole depth to the sums, prefetching `lines` cache lines at every step. */
INLINE void accumulate_tile(vf sums[TILE_ROWS][TILE_VECTORS], const ki_tile *tile, const int rows,
                            const int vectors, const int lines) {
    const float *a = tile->a, *b = tile->b, *end = a + tile->depth;
    const ptrdiff_t a_stride = tile->a_stride, b_stride = tile->b_stride, prefetch_step = tile->prefetch_step;
    const char *prefetch = tile->prefetch;
    for (; a < end; a++, b += b_stride, prefetch += prefetch_step) {
        vf right[TILE_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) right[j] = vf_load(b + j * LANES);
        UNROLL for (int j = 0; j < lines; j++) __builtin_prefetch(prefetch + 64 * j, 0, 2);
        UNROLL for (int i = 0; i < rows; i++) {
            vf left = vf_set(a[i * a_stride]);
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vf_fma(left, right[j], sums[i][j]);
        }
    }
}

/* `rows` and `vectors` are constants in each copy, so the sums stay in registers. */
INLINE void multiply_sized(const ki_tile *tile, const int rows, const int vectors) {
    enum { PANEL_LINES = (TILE_VECTORS * sizeof(vf) + 63) / 64 };
    vf sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vf_set(0);
    if (PANEL_LINES > 1 && tile->prefetch_step > 64) accumulate_tile(sums, tile, rows, vectors, PANEL_LINES);
    else accumulate_tile(sums, tile, rows, vectors, 1);

    const float *bias = tile->bias;
    const ptrdiff_t c_stride = tile->c_stride;
    const int accumulate = tile->accumulate, last = tile->columns - (vectors - 1) * LANES;
    float *c = tile->c;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) {
            const int n = j == vectors - 1 ? last : LANES;
            float *out = c + i * c_stride + j * LANES;
            if (accumulate) sums[i][j] += vf_read(out, n);
            if (bias) sums[i][j] += vf_read(bias + j * LANES, n);
            vf_write(out, sums[i][j], n);
        }
}

#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define EACH_TILE_SIZE(X)                                                                                   \
    EACH_WIDTH(X, 1) EACH_WIDTH(X, 2) EACH_WIDTH(X, 3) EACH_WIDTH(X, 4)                                     \
    EACH_WIDTH(X, 5) EACH_WIDTH(X, 6) EACH_WIDTH(X, 7) EACH_WIDTH(X, 8)
#define SIZED(rows, vectors)                                                                                \
    static void multiply_##rows##x##vectors(const ki_tile *tile) {                                          \
        if (rows <= TILE_ROWS && vectors <= TILE_VECTORS) multiply_sized(tile, rows, vectors);              \
    }
#define SIZED_ENTRY(rows, vectors) [rows - 1][vectors - 1] = multiply_##rows##x##vectors,

EACH_TILE_SIZE(SIZED)

static void multiply(const ki_tile *tile) {
    static void (*const sized[8][4])(const ki_tile *) = {EACH_TILE_SIZE(SIZED_ENTRY)};
    sized[tile->rows - 1][(tile->columns - 1) / LANES](tile);
}

INLINE void dots_sized(float *out, const float *x, const float *rows, ptrdiff_t stride, const int count,
                       int depth, int accumulate) {
    vf sums[4] = {vf_set(0), vf_set(0), vf_set(0), vf_set(0)};
    EACH_VECTOR(depth, {
        vf left = vf_read(x + i, n);
        UNROLL for (int j = 0; j < count; j++) sums[j] = vf_fma(left, vf_read(rows + j * stride + i, n), sums[j]);
    });
    UNROLL for (int j = 0; j < count; j++) out[j] = accumulate ? out[j] + vf_sum(sums[j]) : vf_sum(sums[j]);
}

static void dots(float *out, const float *x, const float *rows, ptrdiff_t stride, int count, int depth,
                 int accumulate) {
    int j = 0;
    for (; j + 4 <= count; j += 4) dots_sized(out + j, x, rows + j * stride, stride, 4, depth, accumulate);
    for (; j < count; j++) dots_sized(out + j, x, rows + j * stride, stride, 1, depth, accumulate);
}

static double spin(int64_t rounds) {
    enum { SUMS = TILE_ROWS * TILE_VECTORS };
    volatile float opaque = 0.5f;
    vf sums[SUMS], half = vf_set(opaque), total = vf_set(0);
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = vf_set(opaque);
    for (int64_t round = 0; round < rounds; round++)
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] = vf_fma(sums[i], half, half);
    UNROLL for (int i = 0; i < SUMS; i++) total += sums[i];
    opaque = vf_sum(total);
    return 2.0 * SUMS * LANES * (double)rounds;
}
