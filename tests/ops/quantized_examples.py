"""Calls of the quantized operators. The specifications fix every bit of those in EXACT."""

import itertools

import numpy as np
from ops.calls import MICROSOFT, Call, f32, i32

_rng = np.random.default_rng(1)


def normal(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return _rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(_rng.uniform(0.001, 0.004, shape), np.float32)


def conversions():
    x = normal(2, 5, 3)
    for dtype in (np.uint8, np.int8, np.uint16, np.int16):
        q = integers(dtype, 2, 5, 3)
        for op, data in (("QuantizeLinear", x), ("DequantizeLinear", q)):
            yield Call(op, data, scales(), integers(dtype), domain=MICROSOFT)
            yield Call(op, data, scales(3), integers(dtype, 3), domain=MICROSOFT, axis=-1)
            yield Call(op, data, scales(5), integers(dtype, 5), opset=21)
            yield Call(op, data, scales(2, 3, 3), integers(dtype, 2, 3, 3), opset=21, block_size=2)
    yield Call("QuantizeLinear", f32(-2.5, -1.5, -0.5, 0.5, 1.5, 1e9, -np.inf), f32(1), np.int8([3]), opset=10)
    yield Call("QuantizeLinear", np.float32(3), np.float32(2), opset=13)
    yield Call("DequantizeLinear", integers(np.int32, 7), scales(), opset=10)
    for data in (x, abs(x), -abs(x), 0 * x, np.float32(-3)):
        yield Call("DynamicQuantizeLinear", data, opset=11, outputs=3)


def small(dtype, *shape):
    """Weights of 7 bits, since onnxruntime saturates on larger signed ones where the CPU lacks VNNI."""
    return integers(dtype, *shape) // 2


def integer_products():
    for dtype, columns in itertools.product((np.uint8, np.int8), [(), (5,)]):
        a, b = integers(np.uint8, 2, 3, 16), small(dtype, 16, 5)
        a_zero, b_zero = integers(np.uint8), small(dtype, *columns)
        yield Call("MatMulInteger", a, b, a_zero, b_zero, opset=10)
        operands = a, scales(), a_zero, b, scales(*columns), b_zero
        yield Call("QLinearMatMul", *operands, scales(), np.uint8(120), opset=10)
    yield Call("MatMulInteger", integers(np.uint8, 2, 3, 4), small(np.int8, 2, 4, 5), opset=10)


def float_products():
    for dtype, columns in itertools.product((np.uint8, np.int8), [(), (12,)]):
        a, a_scale, a_zero = integers(np.uint8, 2, 3, 4), scales(), integers(np.uint8)
        b, scale, zero, bias = small(dtype, 4, 12), scales(*columns), small(dtype, *columns), normal(12)
        yield Call("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, bias, domain=MICROSOFT)
        yield Call("MatMulIntegerToFloat", a, b, a_scale, scale, domain=MICROSOFT)
        yield Call("DynamicQuantizeMatMul", normal(2, 3, 4), b, scale, zero, bias, domain=MICROSOFT)
        inputs, options = (a, b, bias, a_scale, scale), {"domain": MICROSOFT, "num_heads": 2}
        yield Call("QAttention", *inputs, i32(3, 2), a_zero, zero, **options)
        yield Call("QAttention", *inputs, i32([1, 0, 1], [1, 1, 0]), scale=0.3, **options)
        past = normal(2, 2, 2, 5, 2)
        yield Call("QAttention", *inputs, None, a_zero, zero, past, unidirectional=1, outputs=2, **options)


def packed_products():
    for bits, depth in itertools.product((4, 8), (32, 41)):
        blocks = -(-depth // 16)
        inputs = normal(2, 3, depth), integers(np.uint8, 5, blocks, 2 * bits), scales(5, blocks) / bits
        options = {"domain": MICROSOFT, "K": depth, "N": 5, "bits": bits, "block_size": 16}
        yield Call("MatMulNBits", *inputs, **options)
        zeros = integers(np.uint8, 5, -(-blocks * bits // 8))
        yield Call("MatMulNBits", *inputs, zeros, None, normal(5), **options)
        if bits == 4:
            yield Call("MatMulNBits", *inputs, 8 + normal(5, blocks), **options)


def embeddings():
    ids, segment_ids = i32([1, 6, 0, 2], [3, 3, 5, 4]), i32([0, 0, 1, 1], [1, 0, 1, 0])
    tensors = [integers(np.uint8, *shape) for shape in [(7, 8), (5, 8), (2, 8), (8,), (8,)]]
    parameters = [*scales(5), *integers(np.uint8, 5)]
    mask = i32([1, 1, 1, 0], [1, 1, 0, 0])
    inputs = [ids, segment_ids, *tensors, mask, *parameters]
    yield Call("QEmbedLayerNormalization", *inputs, domain=MICROSOFT, outputs=2)
    plain = [None if place in (1, 4, 7, 10, 15) else x for place, x in enumerate(inputs)]
    yield Call("QEmbedLayerNormalization", *plain, domain=MICROSOFT, outputs=2, epsilon=0.01)


EXACT = [*conversions(), *integer_products()]
ROUNDED = [*float_products(), *packed_products(), *embeddings()]
