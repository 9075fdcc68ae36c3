"""Products with a packed constant matrix."""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from kinference.cpu.blocks cimport Block
from kinference.cpu.buffers cimport Buffer, new_floats
from kinference.cpu.elementwise cimport BlockProgram
from kinference.cpu.gemm cimport PACKED, Packed, Product, Rows, begin_product, multiply
from kinference.cpu.movement cimport contiguous, float_rows, floats
from kinference.cpu.panels cimport Panels
from kinference.cpu.walks cimport MOST_AXES, Walk, begin_walk, collapse, join_walk
from kinference.cpu.words cimport quantize_rows

cnp.import_array()


cdef bint view_as_rows(Block* block, cnp.ndarray x, cnp.ndarray like) noexcept:
    """View x, broadcast to the shape of `like`, as rows one stride apart. False if it cannot be."""
    cdef Walk walk
    cdef int axis, rank = like.ndim
    if x.ndim > rank:
        return False
    begin_walk(&walk, rank)
    memcpy(walk.shape, like.shape, rank * sizeof(cnp.npy_intp))
    if not join_walk(&walk, x, x.ndim):
        return False
    for axis in range(rank):
        if walk.shape[axis] != like.shape[axis]:
            return False
    block.data, block.step = <float*>x.data, walk.strides[0][rank - 1] != 0
    walk.rank -= 1
    collapse(&walk, 1)
    block.stride = walk.strides[0][0] // 4
    return walk.rank == 1


cdef inline Packed packed(Panels panels) noexcept:
    return Packed(&panels.layout, panels.data, panels.columns)


@cython.final
cdef class Linear:
    """x times packed weights, plus a bias vector, through an epilogue whose other inputs follow x."""

    cdef Panels weights
    cdef cnp.ndarray bias
    cdef BlockProgram epilogue
    cdef int threads

    def __init__(self, Panels weights not None, bias, BlockProgram epilogue, int threads):
        self.weights, self.epilogue, self.threads = weights, epilogue, threads
        self.bias = None if bias is None else contiguous(floats(bias), 1)
        if bias is not None and bias.shape != (weights.columns,):
            raise ValueError("the bias must have one value a column")

    def __call__(self, x, *others):
        cdef cnp.ndarray a = float_rows(x, self.threads)
        cdef Py_ssize_t depth = self.weights.layout.depth
        cdef int i, rank = a.ndim
        if rank == 0 or a.shape[rank - 1] != depth:
            raise ValueError(f"the last axis must have the weights' {depth} elements")
        cdef cnp.npy_intp shape[MOST_AXES]
        memcpy(shape, a.shape, rank * sizeof(cnp.npy_intp))
        shape[rank - 1] = self.weights.columns
        cdef cnp.ndarray out = new_floats(rank, shape)
        cdef Block rows
        if not view_as_rows(&rows, a, a):
            a = contiguous(a, self.threads)
            view_as_rows(&rows, a, a)

        cdef Product product
        begin_product(&product, PACKED, packed(self.weights), <float*>out.data)
        cdef list operands = [float_rows(other, self.threads) for other in others]
        cdef bint fused = self.epilogue is not None and len(operands) == self.epilogue.code.inputs - 1
        for i in range(len(operands)):
            fused = fused and view_as_rows(&product.operands[i + 1], operands[i], out)
        if fused:
            product.epilogue = &self.epilogue.code
        if self.bias is not None:
            product.bias = <float*>self.bias.data
        if self.weights.successor is not None:
            product.successor = packed(self.weights.successor)
        product.a = Rows(rows.data, cnp.PyArray_SIZE(a) // depth, rows.stride, NULL, NULL, 0)
        cdef Buffer words
        if product.a.count:
            words = quantize_rows(&product.a, product.b.layout, self.threads)
            multiply(&product, self.threads)
        return out if fused or self.epilogue is None else self.epilogue(out, *operands)
