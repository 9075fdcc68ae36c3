/* The block kernels. Each works on one block of at most KI_BLOCK elements or on one tile of a product, and
 * touches no memory outside it. kernels.c is compiled once for each instruction set, into one ki_kernels.
 * Strides count elements. */
#ifndef KI_KERNELS_H
#define KI_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define KI_BLOCK 512

/* How the right operand of a product is stored. The first three multiply floats. In the integer formats both
 * operands are words: 32 bits that hold 2 or 4 neighbours along the depth.
 *
 * The last four hold a model's unsigned integers of 8 or 4 bits, in groups that each start with a header. A word
 * has its even elements in the low half and its odd ones in the high half.
 *   KI_GRID    unpacks to KI_FLOAT32. The header is a row of scales and a row of zeros.
 *   KI_PAIRED  unpacks to KI_INT16, and has its blocks. The header is a row of int16 pairs, a factor and then a
 *              zero. An element stands for ((integer << 15 - bits) - zero) * factor / 2^15, rounded.
 * Their tiles unpack in registers, and take at most KI_GRID_ROWS rows. */
enum {
    KI_FLOAT32, KI_BFLOAT16, KI_FLOAT16, KI_INT16, KI_INT8, KI_GRID8, KI_GRID4, KI_PAIRED8, KI_PAIRED4, KI_FORMATS
};
#define KI_GRID_ROWS 4

/* c = a b * scale + bias + addend, rectified if asked, on at most tile_rows x tile_columns. Rows of b are read in
 * whole vectors.
 *
 * An integer tile is a run of blocks, each summed exactly. In b, a block starts with a row of scales and, in
 * KI_INT8, a row of its columns' sums. Only the last block may be short. */
typedef struct {
    const float *a;
    const char *b;
    float *c;
    ptrdiff_t a_stride, c_stride;
    ptrdiff_t b_stride; /* in bytes */
    int rows, columns;
    int steps;         /* the depth, in rows of b */
    int accumulate;    /* whether c holds an earlier part of a b */
    const float *scale, *bias; /* one value a column, or NULL */
    const float *addend; /* shaped like c, or NULL */
    ptrdiff_t addend_stride;
    int rectifies;
    int fetches; /* whether c and the addend are likely not in the cache */

    /* Memory that a later tile needs: each step fetches it into L2 and moves on by some bytes. */
    const char *prefetch;
    ptrdiff_t prefetch_step;

    int block_steps, group_steps;
    const float *a_scales; /* [row * a_stride + block]; if NULL, c gets the one block's sums as int32 */
    int a_zero;            /* KI_INT8: the byte of a that stands for 0 */
    /* KI_INT8 with one block: unless b_zeros is NULL, a_sums[row * a_stride] * b_zeros[column] is taken off. */
    const int32_t *a_sums, *b_zeros;
} ki_tile;

typedef void (*ki_multiply)(const ki_tile *tile);

/* One block of each of at most KI_BAND rows, to become words and a scale. The words are filled with zeros up to
 * a multiple of 64 elements. */
#define KI_BAND 16
typedef struct {
    float *words, *scales;
    const float *x;
    ptrdiff_t word_stride, scale_stride, stride;
    int rows, count;
    int zero; /* KI_INT8: the byte that stands for 0 */
} ki_quantizing;

/* Bytes from `lowest` to lowest + 255 that stand for (byte - zero) * scale. */
typedef struct {
    float scale;
    int zero, lowest;
    int given; /* whether an optional grid is there */
} ki_grid;

/* What follows an integer convolution's product, in this order. Each part is optional. */
typedef struct {
    const float *factors; /* one a column */
    ki_grid rounding;     /* the values are quantized on it, and each of its steps then counts as `step` */
    float step;
    const char *addend;
    int rectifies;
    char *out;
    ptrdiff_t stride;              /* of the addend and of out */
    ki_grid addend_grid, out_grid; /* without its grid, either holds floats */
} ki_ending;

/* An operand of an elementwise operation. A step of 0 repeats each row's first value along the row. */
typedef struct {
    float *data;
    ptrdiff_t stride;
    int step;
} ki_block;

/* A tile of softmax's scores, x * factor + mask. A mask of -1e30 or less replaces even a NaN. */
typedef struct {
    float *out;
    const float *x, *mask; /* the mask may be NULL */
    ptrdiff_t stride, mask_stride;
    float factor;
    int rows, columns;
    int visible; /* row i is -infinity from column visible + i on */
} ki_scores;

/* Rows of a paged cache. A slot's row is at slot / KI_PAGE * page_stride + slot % KI_PAGE * words.
 * A word is a float or, if `paired`, two bfloat16: element i in its low bits and element words + i in its high ones. */
#define KI_PAGE 16
typedef struct {
    const float *data;
    const int32_t *slots;
    ptrdiff_t page_stride;
    int words, count, paired;
} ki_slots;

/* For each query: out = the sum of weights[i] * values[i], over its entry in `sums`, added to out if accumulate. */
typedef struct {
    float *out;
    const float *weights, *sums;
    ptrdiff_t out_stride, stride;
    int queries, accumulate;
} ki_mixing;

/* Windows of up to three axes, one for each row of `out`, over pixels whose `columns` channels are contiguous.
 * A sum of weighted taps is multiplied by `scale`, or by `factor` if that is NULL. `bias` may be NULL.
 *
 * Channels mix in groups of a power of two, at most a vector wide: in turn t, channel c adds to channel c ^ t. */
typedef struct {
    float *out;
    const float *x, *weights, *scale, *bias;
    ptrdiff_t out_stride, stride, x_steps[3], weight_steps[3], turn_step;
    int taps[3], rows, columns, group, rectifies;
    float factor;
} ki_window;

/* One step of `count` units of a recurrent layer. A gate is the sum of its parts from the input and from the state,
 * and the gates are in ONNX's order. The new state goes to both h and out.
 *   KI_GRU        resets the candidate's part from the state, as linear_before_reset asks.
 *   KI_RESET      only writes h times the reset gate to out.
 *   KI_RESET_GRU  takes a candidate whose part from the state was made from that. */
enum { KI_LSTM, KI_GRU, KI_RESET, KI_RESET_GRU, KI_TANH_RNN, KI_RELU_RNN };
typedef struct {
    float *out, *h, *c;
    const float *from_input, *from_state;
    const float *peepholes; /* of an LSTM's first three gates, or NULL */
    ptrdiff_t gate_stride;
    int count;
} ki_cells;

/* The operations of the block interpreter, as X(ONNX name, vector function). */
#define KI_UNARY_OPERATIONS(X)                                                                              \
    X(Neg, vf_neg) X(Abs, vf_abs) X(Relu, vf_relu) X(Sqrt, vf_sqrt) X(Reciprocal, vf_reciprocal)            \
    X(Exp, vf_exp) X(Tanh, vf_tanh) X(Sigmoid, vf_sigmoid) X(Erf, vf_erf) X(Gelu, vf_gelu)                  \
    X(GeluTanh, vf_gelu_tanh) X(Silu, vf_silu) X(RoundToHalf, vf_round_to_half)                          \
    X(HardSwish, vf_hard_swish) X(RoughGelu, vf_rough_gelu) X(RoughGeluTanh, vf_rough_gelu_tanh)
#define KI_BINARY_OPERATIONS(X)                                                                             \
    X(Add, vf_add) X(Sub, vf_sub) X(Mul, vf_mul) X(Div, vf_div) X(Min, vf_minimum) X(Max, vf_maximum)     \
    X(Leak, vf_leaky_relu)

/* A unary operation takes NULL for y, or two scalars: a factor and then a shift for its result. */
typedef void (*ki_apply)(const ki_block *out, const ki_block *x, const ki_block *y, int rows, int columns);

typedef struct {
    const char *name;
    ki_apply apply;
} ki_operation;

typedef struct {
    int lanes, tile_rows, tile_columns;

    int fast_int16;  /* whether KI_INT16 beats floats */
    int byte_offset; /* KI_INT8 takes a's bytes as unsigned if this is 128, and as signed if it is 0 */

    ki_multiply multiply[KI_FORMATS]; /* KI_INT8 is NULL without a dot product of bytes */
    /* out[i] = x . rows[i], added to out[i] if accumulate */
    void (*dots)(float *out, const float *x, const float *rows, ptrdiff_t stride, int count, int depth,
                 int accumulate);

    /* out = the sum of weights[i] * rows[i] over at most 8 rows, added to out if accumulate */
    void (*mix_rows)(float *out, const float *weights, const float *rows, ptrdiff_t stride, int count, int columns,
                     int accumulate);
    /* For each query: out[i] = x . keys[i]. In both, what lies `ahead` of each row is prefetched. */
    void (*score_slots)(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int queries,
                        const ki_slots *keys, ptrdiff_t ahead);
    void (*mix_slots)(const ki_mixing *mix, const ki_slots *values, ptrdiff_t ahead);
    /* Between 2 * words floats and a paired row. Rounds to nearest, but nothing finite to infinity. */
    void (*pack_pairs)(float *out, const float *x, int words);
    void (*unpack_pairs)(float *out, const float *pairs, int words);
    /* out = x * cos + (-x's second half, x's first half) * sin, on 2 * half elements */
    void (*rotate_halves)(float *out, const float *x, const float *cos, const float *sin, int half);

    void (*slide_sums)(const ki_window *window);
    void (*slide_peaks)(const ki_window *window);
    /* Winograd's F(2x2, 3x3). One row of the input transform, from four pixels each of upper + sign * lower. */
    void (*winograd_in)(float *out, ptrdiff_t stride, const float *const *upper, const float *const *lower,
                        float sign, int count);
    /* Four pixels, from the 16 products. Scale and bias may be NULL. */
    void (*winograd_out)(float *const *pixels, const float *x, ptrdiff_t stride, const float *scale,
                         const float *bias, int count);

    void (*update_cells)(const ki_cells *cells, int kind);

    /* Both read rows x columns. */
    void (*copy)(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int rows, int columns);
    void (*transpose)(float *out, ptrdiff_t out_stride, const float *x, ptrdiff_t stride, int rows,
                      int columns);

    /* out = x ^ flip, on rows of any length */
    void (*copy_bytes)(uint8_t *out, ptrdiff_t out_stride, const uint8_t *x, ptrdiff_t stride, int rows, int count,
                       uint8_t flip);

    /* Between floats and KI_BFLOAT16 or KI_FLOAT16. Narrowing returns whether it lost nothing. */
    void (*widen)(float *out, const uint16_t *x, int format, int count);
    int (*narrow)(uint16_t *out, const float *x, int format, int count);

    void (*quantize_int16)(const ki_quantizing *blocks);
    /* Replaces x by exp(x - its row's peak) times its column's factor, which is not negative, and quantizes that.
     * Each row's sum leaves the factors out. */
    void (*exp_int16)(float *sums, const float *peaks, const float *factors, const ki_quantizing *blocks);
    void (*quantize_int8)(const ki_quantizing *blocks);
    /* Undoes quantize_int8's rotation, on a multiple of 64 elements. */
    void (*rotate_back)(float *x, int count);

    /* out = saturate(round(x / scale) + zero), as bytes from `lowest` to lowest + 255. NaN is lowest. */
    void (*round_to_bytes)(uint8_t *out, const float *x, float scale, int zero, int lowest, int count);
    void (*scale_bytes)(float *out, const uint8_t *x, float scale, int zero, int lowest, int count);
    /* The sum of x ^ flip, as unsigned bytes. */
    int (*sum_bytes)(const uint8_t *x, uint8_t flip, int count);
    /* Takes the tile's c, which is read in whole vectors, through the ending to this place in its out. */
    void (*end_tile)(const ki_ending *ending, const ki_tile *tile, ptrdiff_t row, ptrdiff_t column);
    /* Writes the tile's b, in a KI_GRID or KI_PAIRED format, as the panel that it unpacks to. */
    void (*unpack_grid)(float *out, const ki_tile *tile, int format);

    const ki_operation *operations; /* ends with a NULL name */

    float (*sum)(const float *x, int count);
    float (*sum_squares)(const float *x, float center, int count);
    /* out = (x - center) * factor * scale + bias; scale and bias may be NULL */
    void (*normalize)(float *out, const float *x, float center, float factor, const float *scale,
                      const float *bias, int count);
    /* Writes the scores to `out` and raises each row's peak to take them in. It may pass over NaNs. */
    void (*scale_peaks)(float *peaks, const ki_scores *scores);
    /* out = exp(out - peak), with each row's sum */
    void (*exp_sums)(float *sums, const float *peaks, const ki_scores *scores);
    /* Lowers range[0] and raises range[1] to take in x. A NaN counts as +infinity. */
    void (*extend_range)(float *range, const float *x, int count);

    /* Multiply-adds on registers alone, to measure the machine. Returns the operations done. */
    double (*spin)(int format, int64_t rounds);
} ki_kernels;

typedef struct {
    const char *name;
    const ki_kernels *kernels;
} ki_instruction_set;

/* Fills in the instruction sets that this CPU runs, the slowest first, and returns their number. */
#define KI_MOST_INSTRUCTION_SETS 8
int ki_instruction_sets(ki_instruction_set *found);

#endif
