from libc.stdint cimport int32_t

from kinference.cpu.blocks cimport Block, Ending
from kinference.cpu.elementwise cimport Code
from kinference.cpu.layout cimport Layout, Matrix
from kinference.cpu.panels cimport Panels
from kinference.cpu.walks cimport MOST_OPERANDS, Walk


cdef enum:
    CLOSE_ROWS = 128  # rows of b that are at most this far apart read as fast as a panel


cdef enum Source:
    PACKED  # b is in panels
    PACK  # each task packs its blocks of b
    IN_PLACE  # b's rows are read where they lie
    ONE_ROW  # the same for one row of a, which follows a few rows of b to their ends
    DOTS  # b's columns are contiguous, and read where they lie


cdef struct Rows:
    # The left operand: floats, or words whose scales and sums lie at the same stride. See ki_tile.
    const float* data
    Py_ssize_t count, stride
    const float* scales
    const int32_t* sums
    int zero


cdef struct Packed:
    const Layout* layout
    const char* data
    Py_ssize_t columns


cdef struct Product:
    # Start from begin_product, which clears what is optional.
    Source source
    Rows a
    Packed b  # unless PACKED, `data` is not read and the layout is float32's
    Matrix plain_b
    Walk* batch  # if not NULL, gives a's and plain_b's data for each matrix of c
    const int32_t* b_zeros
    float* c
    Py_ssize_t c_stride
    const float* scale  # one value a column, like the bias
    const float* bias
    const Code* epilogue
    Block operands[MOST_OPERANDS]  # the epilogue's inputs; the first stands for the product
    const Layout* reader  # if not NULL, the result goes to `words`, as that product's left operand, and not to c
    Rows words
    const Ending* ending  # if not NULL, each tile goes through it, and not to c. The depth must be one stretch
    Packed successor  # what the next product reads, if `data` is not NULL


cdef inline Packed packed(Panels panels) noexcept:
    return Packed(&panels.layout, panels.data, panels.columns)


cdef inline void begin_product(Product* product, Source source, Packed b, float* c) noexcept nogil:
    product.source, product.b, product.c, product.c_stride = source, b, c, b.columns
    product.batch, product.b_zeros, product.bias, product.epilogue = NULL, NULL, NULL, NULL
    product.successor.data, product.reader, product.scale, product.ending = NULL, NULL, NULL, NULL


cdef bint quantizes_result(const Packed* b, Py_ssize_t rows, const Layout* reader, int threads) noexcept nogil
cdef void quantize_block(
    const Layout* layout, const Rows* words, Py_ssize_t row, Py_ssize_t at, Rows x
) noexcept nogil
cdef void finish_rows(
    const Product* product, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil
cdef void narrow_result(
    Product* product, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil
cdef void multiply_part(const Product* product, Py_ssize_t at, const char* after, bint fetches_c) noexcept nogil
cdef int multiply(const Product* product, int threads) except -1
