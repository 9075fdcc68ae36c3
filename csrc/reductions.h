/* The passes over one block that norms and softmax are made of. */

/* Four sums in turn hide the latency of an addition. */
INLINE float sum_of(const float *x, float center, int squared, int count) {
    vf sums[4] = {vf_set(0), vf_set(0), vf_set(0), vf_set(0)};
    for (; count >= 4 * LANES; count -= 4 * LANES, x += 4 * LANES)
        UNROLL for (int j = 0; j < 4; j++) {
            vf term = vf_load(x + j * LANES) - center;
            sums[j] = squared ? vf_fma(term, term, sums[j]) : sums[j] + term;
        }
    EACH_VECTOR(count, {
        vf term = vf_keep_first(vf_read(x + i, n) - center, n, 0);
        sums[0] = squared ? vf_fma(term, term, sums[0]) : sums[0] + term;
    });
    return vf_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static float sum(const float *x, int count) { return sum_of(x, 0, 0, count); }

static float sum_squares(const float *x, float center, int count) { return sum_of(x, center, 1, count); }

static void normalize(float *out, const float *x, float center, float factor, const float *scale,
                      const float *bias, int count) {
    EACH_VECTOR(count, {
        vf y = (vf_read(x + i, n) - center) * factor;
        if (scale) y *= vf_read(scale + i, n);
        if (bias) y += vf_read(bias + i, n);
        vf_write(out + i, y, n);
    });
}

INLINE float scale_peak(float *out, const float *x, float factor, const float *mask, int count) {
    vf peak = vf_set(-INFINITY);
    EACH_VECTOR(count, {
        vf y = vf_read(x + i, n) * factor;
        if (mask) {
            vf addend = vf_read(mask + i, n);
            y = vf_select(addend <= -1e30f, addend, y + addend);
        }
        vf_write(out + i, y, n);
        peak = vf_max(n == LANES ? y : vf_keep_first(y, n, -INFINITY), peak);
    });
    return vf_peak(peak);
}

static void scale_peaks(float *peaks, const ki_scores *scores) {
    const ki_scores s = *scores;
    for (int row = 0; row < s.rows; row++) {
        const int visible = s.visible + row < 0 ? 0 : smaller(s.visible + row, s.columns);
        const float *x = s.x + row * s.stride;
        float *out = s.out + row * s.stride;
        float peak = s.mask ? scale_peak(out, x, s.factor, s.mask + row * s.mask_stride, visible)
                            : scale_peak(out, x, s.factor, NULL, visible);
        peaks[row] = peak > peaks[row] ? peak : peaks[row];
        EACH_VECTOR(s.columns - visible, vf_write(out + visible + i, vf_set(-INFINITY), n));
    }
}

static void exp_sums(float *sums, const float *peaks, const ki_scores *scores) {
    const ki_scores s = *scores;
    for (int row = 0; row < s.rows; row++) {
        float *out = s.out + row * s.stride;
        vf total = vf_set(0), peak = vf_set(peaks[row]);
        EACH_VECTOR(s.columns, {
            vf shifted = vf_read(out + i, n) - peak;
            vf y = exp_bounded(n == LANES ? shifted : vf_keep_first(shifted, n, 0));
            vf_write(out + i, y, n);
            total += n == LANES ? y : vf_keep_first(y, n, 0);
        });
        sums[row] = vf_sum(total);
    }
}

static void extend_range(float *range, const float *x, int count) {
    vf low = vf_set(range[0]), high = vf_set(range[1]);
    EACH_VECTOR(count, {
        vf y = n == LANES ? vf_read(x + i, n) : vf_keep_first(vf_read(x + i, n), n, x[i]);
        y = vf_select(y != y, vf_set(INFINITY), y);
        low = vf_min(low, y);
        high = vf_max(high, y);
    });
    range[0] = -vf_peak(-low);
    range[1] = vf_peak(high);
}
