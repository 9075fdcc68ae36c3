// A warp's products of [16, 8] and [8, 8] tiles on tensor cores. EXACT is defined before this text.
//
// Lane 4 * group + member holds these elements, as (row, column):
//   left   (group, member), (group + 8, member), (group, member + 4), (group + 8, member + 4)
//   right  (member, group), (member + 4, group)
//   sums   (group, 2 * member), (group, 2 * member + 1), and the same two of row group + 8
#ifdef __CUDA_ARCH__  // an emulator brings its own
__device__ __forceinline__ float round_to_tf32(float x) {
    int bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return __int_as_float(bits);
}

// The whole warp must take part: `volatile` keeps it out of a branch where only some lanes use the result.
__device__ __forceinline__ void add_tf32_product(float* sums, const float* left, const float* right) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_int(left[0])), "r"(__float_as_int(left[1])), "r"(__float_as_int(left[2])),
          "r"(__float_as_int(left[3])), "r"(__float_as_int(right[0])), "r"(__float_as_int(right[1])));
}
#endif

// Each float as the sum of two TF32 numbers, to within 2^-22 of it.
template <int COUNT> struct Operand {
    float high[COUNT], low[COUNT];

    template <class... Floats> __device__ __forceinline__ Operand(Floats... floats) : high{floats...} {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const float whole = high[i];
            high[i] = round_to_tf32(whole), low[i] = whole - high[i];
        }
    }
};
typedef Operand<4> Left;
typedef Operand<2> Right;

// Tensor cores truncate their sums, so with EXACT only a few products should go into one of these.
struct Sums {
    float leading[4] = {}, trailing[4] = {};

    __device__ __forceinline__ void add(const Left& left, const Right& right) {
        add_tf32_product(leading, left.high, right.high);
        if (EXACT) add_tf32_product(trailing, left.low, right.high), add_tf32_product(trailing, left.high, right.low);
    }

    // The low part of an infinity is NaN.
    __device__ __forceinline__ float operator[](int i) const {
        return EXACT && fabsf(leading[i]) < infinity() ? leading[i] + trailing[i] : leading[i];
    }
};

// Four neighbouring floats that are aligned to 16 bytes, or zeros.
struct Four {
    float at[4];
    __device__ __forceinline__ float operator[](int i) const { return at[i]; }
};

__device__ __forceinline__ Four four_if(bool wanted, const float* __restrict__ place) {
    const float4 x = wanted ? *(const float4*)place : make_float4(0, 0, 0, 0);
    return Four{{x.x, x.y, x.z, x.w}};
}
