/* One instruction set's table of kernels. setup.py defines KI_SIMD, its header, and KI_TABLE, its name. */
#include "kernels.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

#include KI_SIMD
#include "simd/common.h"

#include "vector_math.h"

#include "elementwise.h"
#include "movement.h"
#include "products.h"
#include "reductions.h"

const ki_kernels KI_TABLE = {
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_VECTORS * LANES,
    .multiply = multiply,
    .dots = dots,
    .copy = copy,
    .transpose = transpose,
    .operations = operations,
    .sum = sum,
    .sum_squares = sum_squares,
    .normalize = normalize,
    .scale_peak = scale_peak,
    .exp_sum = exp_sum,
    .extend_range = extend_range,
    .spin = spin,
};
