"""What operators with sliding windows share.

They read and write [batch, channels, *sizes] with the channels contiguous in memory. To every other operator that
is just a strided array, so the layout lasts from layer to layer without the graph knowing of it.
"""

cimport numpy as cnp
from libc.string cimport memcpy

from kinference.cpu.buffers cimport new_array_in_order
from kinference.cpu.gemm cimport PACKED, Packed, begin_product
from kinference.cpu.movement cimport contiguous, floats, rows_along
from kinference.cpu.walks cimport move_last, view_as_rows

cnp.import_array()


cdef class ImageOperator:
    """`sliding` places the windows. Unless `channels` is None, the input must have that many, and gives `results`.

    Each channel of the result is scaled and shifted, and then goes through the epilogue.
    """

    def __init__(self, sliding, int threads, channels=None, results=None, scale=None, bias=None, epilogue=None):
        self.sliding, self.threads, self.epilogue = sliding, threads, epilogue
        self.channels, self.results = -1 if channels is None else channels, results or 0
        self.scale, self.bias = [None if each is None else contiguous(floats(each), 1) for each in (scale, bias)]
        if any(each is not None and each.shape != (results,) for each in (scale, bias)):
            raise ValueError("scale and bias must have one value a channel")
        if len(sliding.kernel) > AXES:
            raise ValueError(f"an image has at most {AXES} axes")

    def __call__(self, x, *others):
        cdef Image image
        cdef cnp.ndarray pixels = rows_along(x, 1, self.threads)
        cdef cnp.ndarray out = self.new_result(&image, pixels, pixels.descr)
        cdef int i, rank = out.ndim
        cdef Product product
        begin_product(&product, PACKED, Packed(NULL, NULL, out.shape[1]), <float*>out.data)
        product.scale = NULL if self.scale is None else <float*>self.scale.data
        product.bias = NULL if self.bias is None else <float*>self.bias.data
        cdef list operands = [rows_along(other, 1 - rank, self.threads) for other in others]
        cdef bint fused = self.epilogue is not None and len(operands) == self.epilogue.code.inputs - 1
        for i in range(len(operands)):
            fused = fused and view_as_rows(&product.operands[i + 1], operands[i], out, 1)
        if fused:
            product.epilogue = &self.epilogue.code
        if image.pixels:
            self.run(&image, &product)
        return out if fused or self.epilogue is None else self.epilogue(out, *operands)

    cdef cnp.ndarray new_result(self, Image* image, cnp.ndarray x, cnp.dtype dtype):
        """Also describes x, whose channels are contiguous."""
        self.describe(image, x)
        cdef cnp.npy_intp shape[AXES + 2]
        cdef int order[AXES + 2]
        cdef int i, rank = x.ndim
        shape[0], shape[1] = image.batch, self.results or image.channels
        move_last(order, rank, 1)
        for i in range(2, rank):
            shape[i] = image.axes[AXES - rank + i].windows
        cdef cnp.ndarray out = new_array_in_order(rank, shape, dtype, order)
        image.pixels = cnp.PyArray_SIZE(out) // max(shape[1], 1)
        return out

    cdef int describe(self, Image* image, cnp.ndarray x) except -1:
        cdef int i, skipped = AXES + 2 - x.ndim
        cdef Axis axes[AXES]
        sizes = (<object>x).shape[2:]
        if sizes != self.known_sizes:
            placed = self.sliding.axes(sizes)
            for i in range(AXES):
                axes[i] = Axis(1, 1, 1, 1, 0, 0, 1) if i < skipped else placed[i - skipped]._asdict()
            memcpy(self.known_axes, axes, sizeof(axes))  # no other thread runs between these two lines
            self.known_sizes = sizes
        memcpy(image.axes, self.known_axes, sizeof(axes))
        if self.channels >= 0 and x.shape[1] != self.channels:
            raise ValueError(f"the input has {x.shape[1]} channels, but the weights take {self.channels}")
        image.data, image.batch, image.channels = <float*>x.data, x.shape[0], x.shape[1]
        image.batch_step = x.strides[0] // cnp.PyArray_ITEMSIZE(x)
        for i in range(AXES):
            image.steps[i] = 0 if i < skipped else x.strides[i - skipped + 2] // cnp.PyArray_ITEMSIZE(x)
        return 0

    cdef int run(self, const Image* image, Product* product) except -1:
        """Fill product.c, which has a row for each pixel."""
        raise NotImplementedError
