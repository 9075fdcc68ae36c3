// Operators on the rows of a strided matrix, a block to a row. Results are contiguous. A row is read again in each
// pass, from the cache, so it may have any width.
#define EACH_COLUMN for (Index column = threadIdx.x; column < width; column += blockDim.x)

extern "C" __global__ void __launch_bounds__(1024) softmax_rows(
    float* __restrict__ out, const float* __restrict__ x, Index rows, Index width, Index row_stride, Index stride) {
    for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
        const float* in = x + row * row_stride;
        float peak = -infinity(), total = 0;
        EACH_COLUMN peak = fmaxf(peak, in[column * stride]);
        peak = across_block(peak, Peak());
        EACH_COLUMN total += expf(in[column * stride] - peak);
        total = across_block(total, Sum());
        EACH_COLUMN out[row * width + column] = expf(in[column * stride] - peak) / total;
    }
}

// An index outside the table reads nothing, and gives a row of NaN.
extern "C" __global__ void __launch_bounds__(1024) gather_rows(
    float* __restrict__ out, const float* __restrict__ table, Index rows, Index width, Index row_stride, Index stride,
    Index table_rows, const void* __restrict__ indices, int index_bytes) {
    for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
        Index index = index_bytes == 8 ? ((const Index*)indices)[row] : ((const int*)indices)[row];
        if (index < 0) index += table_rows;
        const bool inside = index >= 0 && index < table_rows;
        EACH_COLUMN out[row * width + column] = inside ? table[index * row_stride + column * stride] : not_a_number();
    }
}
