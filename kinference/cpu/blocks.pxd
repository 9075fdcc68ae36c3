# The C kernels (see csrc/kernels.h and csrc/system.h), and how a row is cut into blocks.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t


cdef extern from "kernels.h" nogil:
    enum:
        BLOCK "KI_BLOCK"
        BAND "KI_BAND"
        PAGE "KI_PAGE"
        GRID_ROWS "KI_GRID_ROWS"
        MOST_INSTRUCTION_SETS "KI_MOST_INSTRUCTION_SETS"

    enum:
        FLOAT32 "KI_FLOAT32"
        BFLOAT16 "KI_BFLOAT16"
        FLOAT16 "KI_FLOAT16"
        INT16 "KI_INT16"
        INT8 "KI_INT8"
        GRID8 "KI_GRID8"
        GRID4 "KI_GRID4"
        PAIRED8 "KI_PAIRED8"
        PAIRED4 "KI_PAIRED4"
        FORMATS "KI_FORMATS"

    ctypedef struct Tile "ki_tile":
        const float* a
        const char* b
        float* c
        ptrdiff_t a_stride, b_stride, c_stride
        int rows, columns, steps
        const float* bias
        const float* scale
        const float* addend
        ptrdiff_t addend_stride
        int accumulate, rectifies, fetches
        const char* prefetch
        ptrdiff_t prefetch_step
        int block_steps, group_steps
        const float* a_scales
        int a_zero
        const int32_t* a_sums
        const int32_t* b_zeros

    ctypedef void (*Multiply "ki_multiply")(const Tile*) noexcept nogil

    ctypedef struct Quantizing "ki_quantizing":
        float* words
        float* scales
        const float* x
        ptrdiff_t word_stride, scale_stride, stride
        int rows, count, zero

    ctypedef struct Scores "ki_scores":
        float* out
        const float* x
        const float* mask
        ptrdiff_t stride, mask_stride
        float factor
        int rows, columns, visible

    ctypedef struct Slots "ki_slots":
        const float* data
        const int32_t* slots
        ptrdiff_t page_stride
        int words, count, paired

    ctypedef struct Mixing "ki_mixing":
        float* out
        const float* weights
        const float* sums
        ptrdiff_t out_stride, stride
        int queries, accumulate

    ctypedef struct Window "ki_window":
        float* out
        const float* x
        const float* weights
        const float* scale
        const float* bias
        ptrdiff_t out_stride, stride, turn_step
        ptrdiff_t x_steps[3]
        ptrdiff_t weight_steps[3]
        int taps[3]
        int rows, columns, group, rectifies
        float factor

    enum:
        LSTM "KI_LSTM"
        GRU "KI_GRU"
        RESET "KI_RESET"
        RESET_GRU "KI_RESET_GRU"
        TANH_RNN "KI_TANH_RNN"
        RELU_RNN "KI_RELU_RNN"

    ctypedef struct Cells "ki_cells":
        float* out
        float* h
        float* c
        const float* from_input
        const float* from_state
        const float* peepholes
        ptrdiff_t gate_stride
        int count

    ctypedef struct Grid "ki_grid":
        float scale
        int zero, lowest, given

    ctypedef struct Ending "ki_ending":
        const float* factors
        Grid rounding
        float step
        const char* addend
        int rectifies
        char* out
        ptrdiff_t stride
        Grid addend_grid, out_grid

    ctypedef struct Block "ki_block":
        float* data
        ptrdiff_t stride
        int step

    ctypedef void (*Apply "ki_apply")(const Block*, const Block*, const Block*, int, int) noexcept nogil

    ctypedef struct Operation "ki_operation":
        const char* name
        Apply apply

    ctypedef struct Kernels "ki_kernels":
        int lanes, tile_rows, tile_columns, fast_int16, byte_offset
        Multiply multiply[FORMATS]
        void (*dots)(float*, const float*, const float*, ptrdiff_t, int, int, int) noexcept nogil
        void (*mix_rows)(float*, const float*, const float*, ptrdiff_t, int, int, int) noexcept nogil
        void (*score_slots)(float*, ptrdiff_t, const float*, ptrdiff_t, int, const Slots*, ptrdiff_t) noexcept nogil
        void (*mix_slots)(const Mixing*, const Slots*, ptrdiff_t) noexcept nogil
        void (*pack_pairs)(float*, const float*, int) noexcept nogil
        void (*unpack_pairs)(float*, const float*, int) noexcept nogil
        void (*rotate_halves)(float*, const float*, const float*, const float*, int) noexcept nogil
        void (*slide_sums)(const Window*) noexcept nogil
        void (*slide_peaks)(const Window*) noexcept nogil
        void (*winograd_in)(float*, ptrdiff_t, const float**, const float**, float, int) noexcept nogil
        void (*winograd_out)(float**, const float*, ptrdiff_t, const float*, const float*, int) noexcept nogil
        void (*update_cells)(const Cells*, int) noexcept nogil
        void (*copy)(float*, ptrdiff_t, const float*, ptrdiff_t, int, int) noexcept nogil
        void (*transpose)(float*, ptrdiff_t, const float*, ptrdiff_t, int, int) noexcept nogil
        void (*copy_bytes)(uint8_t*, ptrdiff_t, const uint8_t*, ptrdiff_t, int, int, uint8_t) noexcept nogil
        void (*widen)(float*, const uint16_t*, int, int) noexcept nogil
        int (*narrow)(uint16_t*, const float*, int, int) noexcept nogil
        void (*quantize_int16)(const Quantizing*) noexcept nogil
        void (*exp_int16)(float*, const float*, const float*, const Quantizing*) noexcept nogil
        void (*quantize_int8)(const Quantizing*) noexcept nogil
        void (*rotate_back)(float*, int) noexcept nogil
        void (*round_to_bytes)(uint8_t*, const float*, float, int, int, int) noexcept nogil
        void (*scale_bytes)(float*, const uint8_t*, float, int, int, int) noexcept nogil
        int (*sum_bytes)(const uint8_t*, uint8_t, int) noexcept nogil
        void (*end_tile)(const Ending*, const Tile*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*unpack_grid)(float*, const Tile*, int) noexcept nogil
        const Operation* operations
        float (*sum)(const float*, int) noexcept nogil
        float (*sum_squares)(const float*, float, int) noexcept nogil
        void (*normalize)(float*, const float*, float, float, const float*, const float*, int) noexcept nogil
        void (*scale_peaks)(float*, const Scores*) noexcept nogil
        void (*exp_sums)(float*, const float*, const Scores*) noexcept nogil
        void (*extend_range)(float*, const float*, int) noexcept nogil
        double (*spin)(int, int64_t) noexcept nogil

    ctypedef struct InstructionSet "ki_instruction_set":
        const char* name
        const Kernels* kernels

    int ki_instruction_sets(InstructionSet*)


cdef extern from "system.h" nogil:
    const bint KI_EXACT_BUFFERS
    void ki_forbid(const void*, size_t)
    void* ki_allocate(size_t)
    void ki_release(void*, size_t)
    size_t ki_l2_bytes()
    int ki_has_spare_pipes()
    unsigned ki_flush_denormals()
    void ki_restore_float_mode(unsigned)


cdef extern from * nogil:
    """
    #define prefetch_line(address) __builtin_prefetch(address, 0, 2)
    """
    void prefetch_line(const void* address)


cdef inline void prefetch_rows(
    const float* data, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Start fetching short rows a stride apart, which the hardware does not foresee."""
    cdef Py_ssize_t row, column
    for row in range(rows):
        for column from 0 <= column < columns by 16:
            prefetch_line(data + row * stride + column)


cdef inline Py_ssize_t pieces(Py_ssize_t total, Py_ssize_t piece) noexcept nogil:
    return (total + piece - 1) // piece


cdef inline Py_ssize_t round_up(Py_ssize_t total, Py_ssize_t unit) noexcept nogil:
    return pieces(total, unit) * unit


cdef inline Py_ssize_t even_length(Py_ssize_t length, Py_ssize_t most, Py_ssize_t unit) noexcept nogil:
    """The length of all but the last of near-equal pieces. It is a multiple of `unit`, as `most` is."""
    return max(round_up(pieces(length, max(pieces(length, most), 1)), unit), unit)


cdef inline Py_ssize_t block_length(Py_ssize_t length) noexcept nogil:
    return even_length(length, BLOCK, 64)
