/* Windows over pixels whose channels are contiguous. */

/* `count` vectors of results from channel `at` on: those of neighbouring windows or, if `across`, of one. */
INLINE void slide_sized(const ki_window *w, int row, int at, int n, int turn, const int peaks, const int count,
                        const int across) {
#define EACH UNROLL for (int i = 0; i < count; i++)
    const ptrdiff_t stride = across ? LANES : w->stride, out_stride = across ? LANES : w->out_stride;
    const ptrdiff_t x_step = w->x_steps[2], weight_step = w->weight_steps[2], apart = across ? LANES : 0;
    vf sums[8];
    EACH sums[i] = vf_set(peaks ? -INFINITY : 0);
    for (int plane = 0; plane < w->taps[0]; plane++)
        for (int line = 0; line < w->taps[1]; line++) {
            const float *x = w->x + row * w->stride + at + plane * w->x_steps[0] + line * w->x_steps[1];
            const float *weights = w->weights + turn * w->turn_step + at;
            weights += plane * w->weight_steps[0] + line * w->weight_steps[1];
            for (int tap = w->taps[2]; tap > 0; tap--, x += x_step, weights += weight_step)
                EACH {
                    vf value = vf_read(x + i * stride, n);
                    sums[i] = peaks ? vf_maximum(sums[i], value)
                                    : vf_fma(value, vf_read(weights + i * apart, n), sums[i]);
                }
        }
    float *out = w->out + row * w->out_stride + at;
    if (turn) EACH sums[i] = vf_exchange(sums[i], turn) + vf_read(out + i * out_stride, n);
    if (!peaks && turn == w->group - 1) {
        EACH sums[i] = vf_fma(sums[i], w->scale ? vf_read(w->scale + at + i * apart, n) : vf_set(w->factor),
                              w->bias ? vf_read(w->bias + at + i * apart, n) : vf_set(0));
        if (w->rectifies) EACH sums[i] = vf_relu(sums[i]);
    }
    EACH vf_write(out + i * out_stride, sums[i], n);
#undef EACH
}

INLINE void slide_rows(const ki_window *window, const int peaks) {
    const ki_window w = *window;
    int row = 0;
#define EACH_TURN for (int turn = 0; turn < (peaks ? 1 : w.group); turn++)
#define SLIDE(height)                                                                                       \
    for (; row + height <= w.rows; row += height)                                                           \
        EACH_TURN EACH_VECTOR(w.columns, slide_sized(&w, row, i, n, turn, peaks, height, 0))
    SLIDE(8);
    SLIDE(5);
    SLIDE(3);
    for (; row < w.rows; row++)
        EACH_TURN {
            int at = 0;
            for (; at + 4 * LANES <= w.columns; at += 4 * LANES) slide_sized(&w, row, at, LANES, turn, peaks, 4, 1);
            EACH_VECTOR(w.columns - at, slide_sized(&w, row, at + i, n, turn, peaks, 1, 0));
        }
#undef SLIDE
#undef EACH_TURN
}

/* Windows of 3 x 3 taps, whose weights stay in registers. If they `overlap`, each starts one tap after the last,
 * and a pixel is loaded once. The sums have the order of slide_sized. */
INLINE void slide_threes(const ki_window *w, int at, int n, const int overlap) {
#define EACH_TAP(first, stop) UNROLL for (int i = 0; i < 3; i++) UNROLL for (int j = first; j < stop; j++)
    const ptrdiff_t line_step = w->x_steps[1], x_step = w->x_steps[2], stride = w->stride, out_stride = w->out_stride;
    const vf scale = w->scale ? vf_read(w->scale + at, n) : vf_set(w->factor);
    const vf bias = w->bias ? vf_read(w->bias + at, n) : vf_set(0);
    const int rectifies = w->rectifies;
    const float *x = w->x + at;
    float *out = w->out + at;
    vf weights[3][3], pixels[3][3];
    EACH_TAP(0, 3) weights[i][j] = vf_read(w->weights + at + i * w->weight_steps[1] + j * w->weight_steps[2], n);
    if (overlap) EACH_TAP(0, 2) pixels[i][j + 1] = vf_read(x + i * line_step + j * x_step, n);
    for (int left = w->rows; left > 0; left--, x += stride, out += out_stride) {
        vf sum = vf_set(0);
        EACH_TAP(0, 3) {
            pixels[i][j] = overlap && j < 2 ? pixels[i][j + 1] : vf_read(x + i * line_step + j * x_step, n);
            sum = vf_fma(pixels[i][j], weights[i][j], sum);
        }
        sum = vf_fma(sum, scale, bias);
        vf_write(out, rectifies ? vf_relu(sum) : sum, n);
    }
#undef EACH_TAP
}

static __attribute__((noinline)) void slide_any_sums(const ki_window *window) { slide_rows(window, 0); }

static void slide_sums(const ki_window *w) {
    if (w->group > 1 || w->taps[0] != 1 || w->taps[1] != 3 || w->taps[2] != 3) slide_any_sums(w);
    else if (w->stride == w->x_steps[2]) EACH_VECTOR(w->columns, slide_threes(w, i, n, 1));
    else EACH_VECTOR(w->columns, slide_threes(w, i, n, 0));
}

static void slide_peaks(const ki_window *window) { slide_rows(window, 1); }

static void winograd_in(float *out, ptrdiff_t stride, const float *const *upper, const float *const *lower,
                        float sign, int count) {
    const float *a[4], *b[4];
    UNROLL for (int j = 0; j < 4; j++) a[j] = upper[j], b[j] = lower[j];
    EACH_VECTOR(count, {
        vf d[4];
        UNROLL for (int j = 0; j < 4; j++) d[j] = vf_fma(vf_read(b[j] + i, n), vf_set(sign), vf_read(a[j] + i, n));
        vf_write(out + i, d[0] - d[2], n);
        vf_write(out + stride + i, d[1] + d[2], n);
        vf_write(out + 2 * stride + i, d[2] - d[1], n);
        vf_write(out + 3 * stride + i, d[1] - d[3], n);
    });
}

static void winograd_out(float *const *pixels, const float *x, ptrdiff_t stride, const float *scale,
                         const float *bias, int count) {
    EACH_VECTOR(count, {
        vf m[4], halves[2][4];
        UNROLL for (int j = 0; j < 4; j++) {
            UNROLL for (int k = 0; k < 4; k++) m[k] = vf_read(x + (4 * k + j) * stride + i, n);
            halves[0][j] = m[0] + m[1] + m[2], halves[1][j] = m[1] - m[2] - m[3];
        }
        const vf factor = scale ? vf_read(scale + i, n) : vf_set(1);
        const vf shift = bias ? vf_read(bias + i, n) : vf_set(0);
        UNROLL for (int k = 0; k < 2; k++) {
            const vf *h = halves[k];
            vf_write(pixels[2 * k] + i, vf_fma(h[0] + h[1] + h[2], factor, shift), n);
            vf_write(pixels[2 * k + 1] + i, vf_fma(h[1] - h[2] - h[3], factor, shift), n);
        }
    });
}
