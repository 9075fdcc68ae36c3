/* A model's own activations of 8 bits. Every rounding is the one that ONNX defines. */

/* The last piece of a row overlaps the one before it, so that nothing beyond the row is touched. */
#define COPY_IN_PIECES(type, flips)                                                                         \
    for (; rows > 0; rows--, out += out_stride, x += stride)                                                \
        for (int last = count - sizeof(type), i = 0;; i = smaller(i + sizeof(type), last)) {                \
            type piece;                                                                                     \
            memcpy(&piece, x + i, sizeof piece);                                                            \
            piece ^= flips;                                                                                 \
            memcpy(out + i, &piece, sizeof piece);                                                          \
            if (i == last) break;                                                                           \
        }

static void copy_bytes(uint8_t *out, ptrdiff_t out_stride, const uint8_t *x, ptrdiff_t stride, int rows, int count,
                       uint8_t flip) {
    typedef uint32_t four_words __attribute__((vector_size(16)));
    const uint32_t flips = flip * 0x01010101u;
    if (count >= (int)sizeof(vu)) COPY_IN_PIECES(vu, flips)
    else if (count >= 16) COPY_IN_PIECES(four_words, flips)
    else if (count >= 4) COPY_IN_PIECES(uint32_t, flips)
    else COPY_IN_PIECES(uint8_t, flip)
}

static int sum_bytes(const uint8_t *x, uint8_t flip, int count) {
    vu halves = {0};
    int i = 0, total = 0;
    for (; i + (int)sizeof(vu) <= count; i += sizeof(vu)) {
        const vu words = (vu)vf_load(x + i) ^ flip * 0x01010101u;
        halves += (words & 0x00ff00ff) + (words >> 8 & 0x00ff00ff);
    }
    for (; i < count; i++) total += x[i] ^ flip;
    return total + (int)vf_sum(__builtin_convertvector((vi)((halves & 0xffff) + (halves >> 16)), vf));
}

static __attribute__((noinline)) vu load_some_bytes(const uint8_t *x, int count) {
    uint8_t bytes[LANES] = {0};
    memcpy(bytes, x, count);
    return vu_load_bytes(bytes);
}

static __attribute__((noinline)) void store_some_bytes(uint8_t *out, vu x, int count) {
    uint8_t bytes[LANES];
    vu_store_bytes(bytes, x);
    memcpy(out, bytes, count);
}

INLINE vf read_on_grid(const uint8_t *x, ki_grid grid, int count) {
    const vi unsigned_bytes = (vi)(count == LANES ? vu_load_bytes(x) : load_some_bytes(x, count)) ^ -grid.lowest;
    return __builtin_convertvector(unsigned_bytes + (grid.lowest - grid.zero), vf) * grid.scale;
}

/* ROUNDER plus the nearest of the grid's steps from its zero. NaN is the lowest. */
INLINE vf nearest_step(vf ratio, ki_grid grid) {
    const vf low = vf_set(grid.lowest - grid.zero), high = vf_set(grid.lowest + 255 - grid.zero);
    return vf_select(ratio > low, vf_min(high, ratio), low) + ROUNDER;
}

INLINE void write_on_grid(uint8_t *out, vf ratio, ki_grid grid, int count) {
    const vu bytes = (vu)nearest_step(ratio, grid) + grid.zero;
    if (count == LANES) vu_store_bytes(out, bytes);
    else store_some_bytes(out, bytes, count);
}

static void round_to_bytes(uint8_t *out, const float *x, float scale, int zero, int lowest, int count) {
    const ki_grid grid = {scale, zero, lowest, 1};
    EACH_VECTOR(count, write_on_grid(out + i, vf_read(x + i, n) / scale, grid, n));
}

static void scale_bytes(float *out, const uint8_t *x, float scale, int zero, int lowest, int count) {
    const ki_grid grid = {scale, zero, lowest, 1};
    EACH_VECTOR(count, vf_write(out + i, read_on_grid(x + i, grid, n), n));
}

/* One vector of each of `rows` rows, of which the first `used` count. They stay in registers throughout. */
INLINE void end_vectors(const ki_ending *e, const float *x, ptrdiff_t x_stride, ptrdiff_t at, ptrdiff_t column,
                        const int rows, int used, int count) {
#define EACH_ROW UNROLL for (int i = 0; i < rows; i++)
#define PLACE (at + smaller(i, used - 1) * e->stride)
    vf y[TILE_ROWS];
    EACH_ROW y[i] = vf_load(x + smaller(i, used - 1) * x_stride);
    if (e->factors) {
        const vf factors = vf_read(e->factors + column, count);
        EACH_ROW y[i] *= factors;
    }
    if (e->rounding.given) {
        if (e->rounding.scale != 1) EACH_ROW y[i] /= e->rounding.scale;
        EACH_ROW y[i] = (nearest_step(y[i], e->rounding) - ROUNDER) * e->step;
    }
    if (e->addend_grid.given) EACH_ROW y[i] += read_on_grid((const uint8_t *)e->addend + PLACE, e->addend_grid, count);
    else if (e->addend) EACH_ROW y[i] += vf_read((const float *)e->addend + PLACE, count);
    if (e->rectifies) EACH_ROW y[i] = vf_relu(y[i]);
    if (e->out_grid.given) {
        if (e->out_grid.scale != 1) EACH_ROW y[i] /= e->out_grid.scale;
        EACH_ROW write_on_grid((uint8_t *)e->out + PLACE, y[i], e->out_grid, count);
    } else EACH_ROW vf_write((float *)e->out + PLACE, y[i], count);
#undef PLACE
#undef EACH_ROW
}

static void end_tile(const ki_ending *ending, const ki_tile *tile, ptrdiff_t row, ptrdiff_t column) {
    const ki_ending e = *ending; /* a store of bytes might change the original, for all the compiler knows */
    const ptrdiff_t at = row * e.stride + column, stride = tile->c_stride;
    const float *c = tile->c;
    const int rows = tile->rows, whole = tile->columns / LANES * LANES, rest = tile->columns - whole;
    for (int j = 0; j < whole; j += LANES) end_vectors(&e, c + j, stride, at + j, column + j, TILE_ROWS, rows, LANES);
    for (int i = 0; rest && i < rows; i++)
        end_vectors(&e, c + i * stride + whole, 0, at + i * e.stride + whole, column + whole, 1, 1, rest);
}
