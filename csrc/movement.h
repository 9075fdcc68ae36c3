/* Copies of a tile. They move bits unchanged, so they serve every type of four bytes. */

static void copy(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int rows, int columns) {
    for (; rows > 0; rows--, out += out_stride, x += stride)
        EACH_VECTOR(columns, vf_write(out + i, vf_read(x + i, n), n));
}

/* Zipping the first half of the vectors with the second, log2(LANES) times, transposes a square. */
INLINE void transpose_square(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int rows,
                             int columns) {
    vf square[LANES], zipped[LANES];
    UNROLL for (int i = 0; i < LANES; i++) square[i] = i < rows ? vf_read(x + i * stride, columns) : vf_set(0);
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES / 2; i++) vf_zip(square[i], square[i + LANES / 2], zipped + 2 * i);
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < columns) vf_write(out + i * out_stride, square[i], rows);
}

static void transpose(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int rows,
                      int columns) {
    for (int row = 0; row < rows; row += LANES)
        for (int column = 0; column < columns; column += LANES) {
            float *to = out + column * out_stride + row;
            const float *from = x + row * stride + column;
            int height = smaller(rows - row, LANES), width = smaller(columns - column, LANES);
            if (height == LANES && width == LANES) transpose_square(to, out_stride, from, stride, LANES, LANES);
            else transpose_square(to, out_stride, from, stride, height, width);
        }
}
