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
from kinference.cpu.words cimport quantize_rows, widen_bytes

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
        cdef cnp.ndarray a = float_rows(x, self.threads), out = self.new_result(a)
        cdef Block view
        if not view_as_rows(&view, a, a):
            a = contiguous(a, self.threads)
            view_as_rows(&view, a, a)
        cdef Rows rows = Rows(view.data, cnp.PyArray_SIZE(a) // self.weights.layout.depth, view.stride, NULL, NULL, 0)
        cdef Buffer words = quantize_rows(&rows, &self.weights.layout, self.threads)
        return self.finish(rows, out, others)

    cdef cnp.ndarray new_result(self, cnp.ndarray a):
        if a.ndim == 0 or a.shape[a.ndim - 1] != self.weights.layout.depth:
            raise ValueError(f"the last axis must have the weights' {self.weights.layout.depth} elements")
        cdef cnp.npy_intp shape[MOST_AXES]
        memcpy(shape, a.shape, a.ndim * sizeof(cnp.npy_intp))
        shape[a.ndim - 1] = self.weights.columns
        return new_floats(a.ndim, shape)

    cdef object finish(self, Rows rows, cnp.ndarray out, tuple others):
        cdef Product product
        begin_product(&product, PACKED, packed(self.weights), <float*>out.data)
        product.a, product.b_zeros = rows, self.weights.zeros
        cdef list operands = [float_rows(other, self.threads) for other in others]
        cdef bint fused = self.epilogue is not None and len(operands) == self.epilogue.code.inputs - 1
        cdef int i
        for i in range(len(operands)):
            fused = fused and view_as_rows(&product.operands[i + 1], operands[i], out)
        if fused:
            product.epilogue = &self.epilogue.code
        if self.bias is not None:
            product.bias = <float*>self.bias.data
        if self.weights.successor is not None:
            product.successor = packed(self.weights.successor)
        if rows.count:
            multiply(&product, self.threads)
        return out if fused or self.epilogue is None else self.epilogue(out, *operands)


@cython.final
cdef class IntegerLinear(Linear):
    """The same on bytes that stand for (x - zero) * scale, summed exactly. Without a scale it gives int32."""

    def __call__(self, x, scale, zero, *others):
        cdef cnp.ndarray a = contiguous(x, self.threads), out = self.new_result(a)
        if cnp.PyArray_TYPE(a) not in (cnp.NPY_INT8, cnp.NPY_UINT8):
            raise TypeError(f"expected int8 or uint8, not {a.dtype}")
        cdef float factor = 0 if scale is None else scale.item()
        cdef Rows rows
        cdef Buffer words = widen_bytes(
            &rows, a, 0 if zero is None else zero.item(), NULL if scale is None else &factor,
            &self.weights.layout, self.weights.zeros != NULL, self.threads,
        )
        result = self.finish(rows, out, others)
        return result.view("int32") if scale is None else result
