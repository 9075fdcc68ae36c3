// Attention for any GPU and layout. ROWS, the number of queries that a warp takes, is defined before this text.
//
// A block has a few queries of one head and TILE columns of their results, and walks the keys TILE at a time. A lane
// scores two keys of a tile, and then sums two columns of its values. Wide heads are scored TILE elements at a time.
constexpr int TILE = 64, WARPS = 4, THREADS = 32 * WARPS, QUERIES = ROWS * WARPS;
constexpr int PITCH = TILE + 4;  // neighbouring lanes read their float4 from different banks

// Zeros stand for what lies beyond `rows` and `columns`. All loads come first, so they are in flight together.
template <int HEIGHT>
__device__ __forceinline__ void load_tile(
    float (*tile)[PITCH], const float* __restrict__ from, Index rows, Index columns, Index row_stride, Index stride) {
    constexpr int STEP = THREADS / TILE;
    const int column = threadIdx.x % TILE, first = threadIdx.x / TILE;
    const int height = column >= columns ? 0 : rows < HEIGHT ? (int)rows : HEIGHT;
    from += first * row_stride + column * stride;
    float loaded[HEIGHT / STEP];
#pragma unroll
    for (int i = 0; i < HEIGHT / STEP; i++) loaded[i] = first + i * STEP < height ? from[i * STEP * row_stride] : 0.0f;
#pragma unroll
    for (int i = 0; i < HEIGHT / STEP; i++) tile[first + i * STEP][column] = loaded[i];
}

__device__ __forceinline__ float4 four(const float* place) { return *(const float4*)place; }

__device__ __forceinline__ float add_products(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

extern "C" __global__ void __launch_bounds__(THREADS) attend(ATTENTION_PARAMETERS) {
    __shared__ __align__(16) float q_tile[QUERIES][PITCH];
    __shared__ __align__(16) float k_tile[TILE][PITCH];
    __shared__ __align__(16) float v_tile[TILE][PITCH];
    __shared__ __align__(16) float weights[QUERIES][PITCH];

    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * ROWS;
    Index batch = blockIdx.x;
    const Index first_query = peel(batch, (queries + QUERIES - 1) / QUERIES) * QUERIES;
    const Index first_column = peel(batch, (width + TILE - 1) / TILE) * TILE;
    const Index head = peel(batch, heads);
    GO_TO_HEAD(batch, head);
    q += first_query * q_token, v += first_column * v_element;

    // A lane's totals cover its own keys until the end.
    float peaks[ROWS], totals[ROWS], sums[ROWS][2];
#pragma unroll
    for (int row = 0; row < ROWS; row++) peaks[row] = -infinity(), totals[row] = sums[row][0] = sums[row][1] = 0;

    const Index reach = first_query + QUERIES + lead, stop = reach < keys ? reach : keys;
    for (Index first_key = 0; first_key < stop; first_key += TILE) {
        float scores[ROWS][2] = {};
        for (Index done = 0; done < depth; done += TILE) {
            __syncthreads();
            if (first_key == 0 || depth > TILE)
                load_tile<QUERIES>(q_tile, q + done * q_element, queries - first_query, depth - done, q_token, q_element);
            load_tile<TILE>(
                k_tile, k + first_key * k_token + done * k_element, stop - first_key, depth - done, k_token, k_element);
            if (done == 0)
                load_tile<TILE>(v_tile, v + first_key * v_token, stop - first_key, width - first_column, v_token, v_element);
            __syncthreads();
#pragma unroll 4
            for (int i = 0; i < TILE; i += 4) {
                const float4 low = four(&k_tile[lane][i]), high = four(&k_tile[lane + 32][i]);
#pragma unroll
                for (int row = 0; row < ROWS; row++) {
                    const float4 query = four(&q_tile[first_row + row][i]);
                    scores[row][0] = add_products(scores[row][0], query, low);
                    scores[row][1] = add_products(scores[row][1], query, high);
                }
            }
        }

#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const Index query = first_query + first_row + row;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const Index key = first_key + lane + 32 * half;
                float score = scores[row][half] * scale;
                if (query >= queries || key >= keys || key > query + lead) {
                    score = -infinity();
                } else if (mask) {
                    score = masked(score, mask[query * mask_token + key * mask_element], replacing);
                }
                scores[row][half] = score;
            }
            const float peak = fmaxf(peaks[row], across_warp(fmaxf(scores[row][0], scores[row][1]), Peak()));
            const float base = base_for(peak), decay = expf(peaks[row] - base);
            const float low = expf(scores[row][0] - base), high = expf(scores[row][1] - base);
            weights[first_row + row][lane] = low, weights[first_row + row][lane + 32] = high;
            peaks[row] = peak, totals[row] = totals[row] * decay + (low + high);
            sums[row][0] *= decay, sums[row][1] *= decay;
        }
        __syncwarp();

#pragma unroll 4
        for (int i = 0; i < TILE; i += 4) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int column = lane + 32 * half;
                const float4 values =
                    make_float4(v_tile[i][column], v_tile[i + 1][column], v_tile[i + 2][column], v_tile[i + 3][column]);
#pragma unroll
                for (int row = 0; row < ROWS; row++)
                    sums[row][half] = add_products(sums[row][half], four(&weights[first_row + row][i]), values);
            }
        }
    }

#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const Index query = first_query + first_row + row;
        const float total = across_warp(totals[row], Sum());
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const Index column = first_column + lane + 32 * half;
            if (query < queries && column < width)
                out[query * out_token + column * out_element] = average(sums[row][half], total, masked_rows);
        }
    }
}
