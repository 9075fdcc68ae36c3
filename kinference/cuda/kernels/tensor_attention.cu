// Attention on tensor cores, for aligned heads of at most SIZE elements. SIZE, a multiple of 32, is defined before.
//
// A warp has 16 queries, and reads keys and values 16 at a time straight into registers. `sharing` warps take turns on
// the keys of the same queries, and merge their running softmaxes at the end. A sum does not depend on the order of
// its terms, so a lane takes whichever elements it can load four at a time.
constexpr int WARPS = 4, PITCH = SIZE + 1;

template <class Combine> __device__ __forceinline__ float across_group(float value, Combine combine) {
    for (int bits = 2; bits; bits /= 2) value = combine(value, __shfl_xor_sync(0xffffffffu, value, bits));
    return value;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) attend_on_tensor_cores(ATTENTION_PARAMETERS, int sharing) {
    __shared__ float all_sums[WARPS][16][PITCH], all_peaks[WARPS][16], all_totals[WARPS][16];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, group = lane / 4, member = lane % 4;
    const int turn = warp % sharing, first_warp = warp - turn, height = 16 * WARPS / sharing;

    // The last queries come first, since a causal mask gives them the most work.
    const unsigned bands = ((unsigned)queries + height - 1) / height, sheet = blockIdx.x / bands;
    const int first_query = (bands - 1 - blockIdx.x % bands) * height + warp / sharing * 16;
    const Index batch = sheet / (unsigned)heads, head = sheet % (unsigned)heads;
    GO_TO_HEAD(batch, head);

    Four own[2][SIZE / 16];
#pragma unroll
    for (int row = 0; row < 2; row++) {
        const int query = first_query + group + 8 * row;
#pragma unroll
        for (int i = 0; i < SIZE / 16; i++) {
            const int at = 16 * i + 4 * member;
            own[row][i] = four_if(query < queries && at < depth, q + query * q_token + at);
        }
    }

    // A lane's totals cover its own keys until the end.
    float peaks[2] = {-infinity(), -infinity()}, totals[2] = {}, sums[SIZE / 8][4] = {};
    const int stop = first_query < queries ? (int)max((Index)0, min(first_query + 16 + lead, keys)) : 0;
    for (int first_key = 16 * turn; first_key < stop; first_key += 16 * sharing) {
        Four key_parts[2][SIZE / 16], value_parts[2][2][SIZE / 32];
        float scores[2][4];  // first the mask's
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int key = first_key + 8 * half + group;
#pragma unroll
            for (int i = 0; i < SIZE / 16; i++) {
                const int at = 16 * i + 4 * member;
                key_parts[half][i] = four_if(key < stop && at < depth, k + key * k_token + at);
            }
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                const int key = first_key + 8 * half + 2 * member + odd;
#pragma unroll
                for (int i = 0; i < SIZE / 32; i++) {
                    const int at = 32 * i + 4 * group;
                    value_parts[half][odd][i] = four_if(key < stop && at < width, v + key * v_token + at);
                }
#pragma unroll
                for (int row = 0; row < 2; row++) {
                    const int query = first_query + group + 8 * row;
                    const bool is_seen = query < queries && key < stop && key <= query + lead;
                    scores[half][2 * row + odd] =
                        !is_seen ? -infinity() : mask ? mask[query * mask_token + key * mask_element] : 0.0f;
                }
            }
        }

        float products[2][4] = {};
#pragma unroll
        for (int part = 0; part < SIZE / 32; part++) {
            Sums some[2];
#pragma unroll
            for (int step = 4 * part; step < 4 * part + 4; step++) {
                const int i = step / 2, j = step % 2 * 2;
                const Left left(own[0][i][j], own[1][i][j], own[0][i][j + 1], own[1][i][j + 1]);
#pragma unroll
                for (int half = 0; half < 2; half++)
                    some[half].add(left, Right(key_parts[half][i][j], key_parts[half][i][j + 1]));
            }
#pragma unroll
            for (int i = 0; i < 8; i++) products[i / 4][i % 4] += some[i / 4][i % 4];
        }

        float decays[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float peak = peaks[row];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float& score = scores[i / 2][2 * row + i % 2];
                score = masked(products[i / 2][2 * row + i % 2] * scale, score, replacing);
                peak = fmaxf(peak, score);
            }
            peak = across_group(peak, Peak());
            decays[row] = expf(peaks[row] - base_for(peak));
            peaks[row] = peak, totals[row] *= decays[row];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float& score = scores[i / 2][2 * row + i % 2];
                totals[row] += score = expf(score - base_for(peak));
            }
        }

        const Left weights[2] = {
            Left(scores[0][0], scores[0][2], scores[0][1], scores[0][3]),
            Left(scores[1][0], scores[1][2], scores[1][1], scores[1][3])};
#pragma unroll
        for (int tile = 0; tile < SIZE / 8; tile++) {
            Sums some;
#pragma unroll
            for (int half = 0; half < 2; half++)
                some.add(weights[half], Right(value_parts[half][0][tile / 4][tile % 4], value_parts[half][1][tile / 4][tile % 4]));
#pragma unroll
            for (int i = 0; i < 4; i++) sums[tile][i] = sums[tile][i] * decays[i / 2] + some[i];
        }
    }

#pragma unroll
    for (int row = 0; row < 2; row++) {
        const float total = across_group(totals[row], Sum());
        if (member == 0) all_peaks[warp][group + 8 * row] = peaks[row], all_totals[warp][group + 8 * row] = total;
    }
    __syncthreads();
#pragma unroll
    for (int row = 0; row < 2; row++) {
        const int at = group + 8 * row;
        float peak = -infinity();
        for (int other = first_warp; other < first_warp + sharing; other++) peak = fmaxf(peak, all_peaks[other][at]);
        const float share = expf(peaks[row] - base_for(peak));
        if (member == 0) all_totals[warp][at] *= share;
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++) {
            const int tile = i / 2, odd = i % 2;
            all_sums[warp][at][tile / 4 * 32 + 4 * (2 * member + odd) + tile % 4] = sums[tile][2 * row + odd] * share;
        }
    }
    __syncthreads();
    for (int row = turn; row < 16 && first_query + row < queries; row += sharing) {
        float total = 0, merged[SIZE / 32] = {};
        for (int other = first_warp; other < first_warp + sharing; other++) {
            total += all_totals[other][row];
#pragma unroll
            for (int i = 0; i < SIZE / 32; i++) merged[i] += all_sums[other][row][32 * i + lane];
        }
#pragma unroll
        for (int i = 0; i < SIZE / 32; i++)
            if (32 * i + lane < width)
                out[(first_query + row) * out_token + 32 * i + lane] = average(merged[i], total, masked_rows);
    }
}
