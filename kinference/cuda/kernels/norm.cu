// Norms of the rows of (x + a) + b, a block to a row. A thread keeps its SHARE of the columns, defined before this
// text, in registers. `a`, `b`, `sums`, `scale` and `bias` may be null. Results are contiguous.
#define EACH_COLUMN \
    _Pragma("unroll") for (int i = 0, column = threadIdx.x; i < SHARE; i++, column += blockDim.x) if (column < width)

extern "C" __global__ void __launch_bounds__(1024) normalize_rows(
    float* __restrict__ out, const float* __restrict__ x, Index rows, Index width, Index row_stride, Index stride,
    float* __restrict__ sums, const float* __restrict__ a, Index a_row_stride, Index a_stride,
    const float* __restrict__ b, Index b_row_stride, Index b_stride, const float* __restrict__ scale,
    Index scale_stride, const float* __restrict__ bias, Index bias_stride, float epsilon, int centered) {
    for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
        // All loads come first, so they are in flight together. Adding -0 changes nothing.
        float values[SHARE], firsts[SHARE], seconds[SHARE], scales[SHARE], biases[SHARE];
        EACH_COLUMN {
            values[i] = x[row * row_stride + column * stride];
            firsts[i] = a ? a[row * a_row_stride + column * a_stride] : -0.0f;
            seconds[i] = b ? b[row * b_row_stride + column * b_stride] : -0.0f;
            scales[i] = scale ? scale[column * scale_stride] : 1.0f;
            biases[i] = bias ? bias[column * bias_stride] : -0.0f;
        }
        EACH_COLUMN values[i] = (values[i] + firsts[i]) + seconds[i];
        if (sums) EACH_COLUMN sums[row * width + column] = values[i];

        // The mean is taken off twice, since one float is too coarse where it dwarfs the deviations.
        for (int pass = 0; pass < 2 * centered; pass++) {
            float total = 0;
            EACH_COLUMN total += values[i];
            const float mean = across_block(total, Sum()) / width;
            EACH_COLUMN values[i] -= mean;
        }
        float squares = 0;
        EACH_COLUMN squares += values[i] * values[i];
        const float factor = 1.0f / sqrtf(across_block(squares, Sum()) / width + epsilon);
        EACH_COLUMN out[row * width + column] = values[i] * factor * scales[i] + biases[i];
    }
}
