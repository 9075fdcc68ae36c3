// What the attention kernels share. A query sees the keys up to its own index plus `lead`.
#define ATTENTION_PARAMETERS                                                                                         \
    float* __restrict__ out, STRIDES(out), const float* __restrict__ q, STRIDES(q), const float* __restrict__ k,     \
    STRIDES(k), const float* __restrict__ v, STRIDES(v), const float* __restrict__ mask, STRIDES(mask), Index heads, \
    Index groups, Index queries, Index keys, Index depth, Index width, Index lead, float scale, float replacing,     \
    int masked_rows

#define GO_TO_HEAD(batch, head)                    \
    q += batch * q_batch + head * q_head;          \
    k += batch * k_batch + head / groups * k_head; \
    v += batch * v_batch + head / groups * v_head; \
    out += batch * out_batch + head * out_head;    \
    if (mask) mask += batch * mask_batch + head * mask_head

enum MaskedRows { STAY_NAN, ZERO_IF_MASKED, ZERO_IF_NAN };

// A mask at or below `replacing` takes the score's place.
__device__ __forceinline__ float masked(float score, float mask, float replacing) {
    return mask <= replacing ? mask : score + mask;
}

// What to subtract from scores. Their weights then stay 0 while all are -inf, and NaN or +inf makes the total NaN.
__device__ __forceinline__ float base_for(float peak) { return peak == -infinity() ? 0.0f : peak; }

__device__ __forceinline__ float average(float sum, float total, int masked_rows) {
    const bool zero = total == 0 ? masked_rows != STAY_NAN : total != total && masked_rows == ZERO_IF_NAN;
    return zero ? 0.0f : sum / total;
}
