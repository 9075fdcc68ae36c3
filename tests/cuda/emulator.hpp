// Runs CUDA C on the CPU. Blocks take turns, and a block's threads are fibers that switch only at barriers.
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))

struct dim3 { unsigned x, y, z; };
struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

namespace emulator {
enum Outcome { DONE, WRONG_ARGUMENTS, DEADLOCK };
enum State { READY, AT_BLOCK, AT_WARP, ENDED };
struct Thread { ucontext_t context; State state; long long offered; float left[4], right[2]; };
const size_t STACK = 1 << 16;

static std::vector<Thread> threads;
static ucontext_t scheduler;
static int me;
static void (*body)(void **);
static void **arguments;
static char *dynamic_shared;

inline void wait(State state) { threads[me].state = state, swapcontext(&threads[me].context, &scheduler); }
inline void start() { body(arguments), wait(ENDED); }

inline bool release(State state, int first, int stop) {
    bool any = false;
    for (int i = first; i < stop; i++)
        if (threads[i].state == state) any = true;
        else if (threads[i].state != ENDED) return false;
    for (int i = first; i < stop; i++)
        if (threads[i].state == state) threads[i].state = READY;
    return any;
}

// Warps run ahead as far as they can, in an order that alternates, so a missing barrier shows.
inline Outcome run_block(char *stacks, bool reversed) {
    const int count = threads.size(), warps = (count + 31) / 32;
    for (int i = 0; i < count; i++) {
        getcontext(&threads[i].context);
        threads[i].context.uc_stack = {stacks + i * STACK, 0, STACK};
        threads[i].state = READY;
        makecontext(&threads[i].context, start, 0);
    }
    do {
        for (int turn = 0; turn < warps; turn++) {
            const int first = 32 * (reversed ? warps - 1 - turn : turn), stop = first + 32 < count ? first + 32 : count;
            do {
                for (me = first; me < stop; me++) {
                    threadIdx = {me % blockDim.x, me / blockDim.x % blockDim.y, me / blockDim.x / blockDim.y};
                    if (threads[me].state == READY) swapcontext(&scheduler, &threads[me].context);
                }
            } while (release(AT_WARP, first, stop));
        }
        reversed = !reversed;
    } while (release(AT_BLOCK, 0, count));
    for (Thread &thread : threads)
        if (thread.state != ENDED) return DEADLOCK;
    return DONE;
}

template <class... A, size_t... I> void call(void (*kernel)(A...), void **values, std::index_sequence<I...>) {
    kernel(*(A *)values[I]...);
}
template <class... A> void call(void (*kernel)(A...), void **values) {
    call(kernel, values, std::index_sequence_for<A...>());
}

// `kinds` has the size of each argument, negated for floating point.
template <class... A>
int launch(void (*)(A...), void (*run)(void **), const dim3 *sizes, size_t shared, void **values, const int *kinds,
           int count) {
    const int wanted[] = {(std::is_floating_point<A>::value ? -1 : 1) * (int)sizeof(A)..., 0};
    if (count != sizeof...(A) || memcmp(wanted, kinds, count * sizeof(int))) return WRONG_ARGUMENTS;
    gridDim = sizes[0], blockDim = sizes[1], body = run, arguments = values;
    threads.resize(blockDim.x * blockDim.y * blockDim.z);
    static char *stacks = (char *)malloc(1024 * STACK);
    std::vector<float4> memory(shared / 16 + 1);
    dynamic_shared = (char *)memory.data();
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
                memset(dynamic_shared, 0xff, shared);  // NaN, to whatever reads before it writes
                if (Outcome outcome = run_block(stacks, blockIdx.x % 2)) return outcome;
            }
    return DONE;
}

template <class T> T from_lane(T value, int lane) {
    memcpy(&threads[me].offered, &value, sizeof value);
    wait(AT_WARP);
    if (me / 32 * 32 + lane < (int)threads.size()) memcpy(&value, &threads[me / 32 * 32 + lane].offered, sizeof value);
    wait(AT_WARP);
    return value;
}
}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::AT_BLOCK); }
inline void __syncwarp(unsigned = ~0u) { emulator::wait(emulator::AT_WARP); }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return emulator::from_lane(value, lane & 31); }
template <class T> T __shfl_xor_sync(unsigned, T value, int bits) {
    return emulator::from_lane(value, emulator::me % 32 ^ bits);
}
template <class T> T __ldg(const T *place) { return *place; }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return b > a ? b : a; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fmul_rn(float a, float b) { volatile float product = a * b; return product; }
inline float truncated_to_tf32(float x) { return __int_as_float(__float_as_int(x) & ~0x1fff); }
inline float round_to_tf32(float x) { return x == x ? truncated_to_tf32(__int_as_float(__float_as_int(x) + 0x1000)) : x; }

// The layout is that of PTX's mma.m16n8k8.
inline void add_tf32_product(float *sums, const float *left, const float *right) {
    using namespace emulator;
    for (int i = 0; i < 4; i++) threads[me].left[i] = truncated_to_tf32(left[i]);
    for (int i = 0; i < 2; i++) threads[me].right[i] = truncated_to_tf32(right[i]);
    wait(AT_WARP);
    const Thread *warp = &threads[me / 32 * 32];
    for (int i = 0; i < 4; i++) {
        const int group = me % 32 / 4, column = me % 4 * 2 + i % 2;
        double sum = sums[i];
        for (int k = 0; k < 8; k++)
            sum += (double)warp[4 * group + k % 4].left[k / 4 * 2 + i / 2] * warp[4 * column + k % 4].right[k / 4];
        sums[i] = sum;
    }
    wait(AT_WARP);
}
using std::isfinite, std::isinf, std::isnan;
