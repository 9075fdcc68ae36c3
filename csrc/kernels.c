/* One instruction set's table of kernels. setup.py defines KI_SIMD, its header, and KI_TABLE, its name. */
#include "kernels.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#if defined(KI_SANITIZED)
#define UNROLL /* with a check at each access, the copies take minutes to compile */
#elif defined(__clang__)
/* Given a count, Clang makes that many copies before inlining has shown how few are needed. */
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* AddressSanitizer does not see a masked load or store, so it is shown a read of the last byte. */
#ifdef KI_SANITIZED
#define CHECKED(p, count) ((count) > 0 ? (void)((const volatile char *)((p) + (count)))[-1] : (void)0, (p))
#else
#define CHECKED(p, count) (p)
#endif

#include KI_SIMD
#include "simd/common.h"

#include "vector_math.h"

#include "bytes.h"
#include "cells.h"
#include "elementwise.h"
#include "halves.h"
#include "movement.h"
#include "products.h"
#include "quantize.h"
#include "reductions.h"
#include "slots.h"
#include "windows.h"

#include "grids.h" /* builds on products.h */

const ki_kernels KI_TABLE = {
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_VECTORS * LANES,
    .fast_int16 = FAST_INT16,
    .multiply[KI_FLOAT32] = multiply_KI_FLOAT32,
    .multiply[KI_BFLOAT16] = multiply_KI_BFLOAT16,
    .multiply[KI_FLOAT16] = multiply_KI_FLOAT16,
    .multiply[KI_INT16] = multiply_KI_INT16,
#ifdef BYTE_OFFSET
    .multiply[KI_INT8] = multiply_KI_INT8,
    .byte_offset = BYTE_OFFSET,
#endif
    .multiply[KI_GRID8] = multiply_KI_GRID8,
    .multiply[KI_GRID4] = multiply_KI_GRID4,
#if FAST_INT16
    .multiply[KI_PAIRED8] = multiply_KI_PAIRED8,
    .multiply[KI_PAIRED4] = multiply_KI_PAIRED4,
#endif
    .dots = dots,
    .mix_rows = mix_rows,
    .score_slots = score_slots,
    .mix_slots = mix_slots,
    .pack_pairs = pack_pairs,
    .unpack_pairs = unpack_pairs,
    .rotate_halves = rotate_halves,
    .slide_sums = slide_sums,
    .slide_peaks = slide_peaks,
    .winograd_in = winograd_in,
    .winograd_out = winograd_out,
    .update_cells = update_cells,
    .copy = copy,
    .transpose = transpose,
    .copy_bytes = copy_bytes,
    .widen = widen,
    .narrow = narrow,
    .quantize_int16 = quantize_int16,
    .exp_int16 = exp_int16,
    .quantize_int8 = quantize_int8,
    .rotate_back = rotate_back,
    .round_to_bytes = round_to_bytes,
    .scale_bytes = scale_bytes,
    .sum_bytes = sum_bytes,
    .end_tile = end_tile,
    .unpack_grid = unpack_grid,
    .operations = operations,
    .sum = sum,
    .sum_squares = sum_squares,
    .normalize = normalize,
    .scale_peaks = scale_peaks,
    .exp_sums = exp_sums,
    .extend_range = extend_range,
    .spin = spin,
};
