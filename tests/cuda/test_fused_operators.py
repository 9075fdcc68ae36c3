"""The CUDA forms of the fused operators, against their portable definitions in float64."""

import threading

import numpy as np
import pytest
from cuda import cublas_stand_in

from kinference.cuda import cublas, elementwise, heads, products, rows, strides
from kinference.cuda.operators import BINDERS
from kinference.cuda.runtime import Capabilities
from kinference.errors import UnsupportedError
from kinference.execution import OperatorFactory
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Node, Value
from kinference.ops.fused import BINARY_OPERATIONS, NEWEST_OPSET, UNARY_OPERATIONS, attend
from kinference.ops.index_checks import PendingChecks

LOAD_CUBLAS = cublas.library.__wrapped__  # before a stand-in takes its place
LOWEST = np.finfo(np.float32).min
SPECIAL = np.float32([0, -0.0, 1, -1, 3, -3, -9, -18, 50, -80, 1e-20, 1e30, -1e30, np.inf, -np.inf, np.nan])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


class Device(OperatorFactory):
    def __init__(self, xp, precision, arrays):
        self.xp, self.precision, self.arrays = xp, precision, arrays
        self.fell_back = False

    def upload(self, *constants, by_columns=False):
        return self.xp.asarray(np.concatenate([self.arrays[value] for value in constants], axis=-1))

    def portable(self, node):
        operator = super().portable(node)

        def run(*inputs):
            self.fell_back = True
            return operator.run(*inputs)

        return type(operator)(run, operator.inputs)


def on_device(gpu, x):
    """A copy with the same order and direction of axes, and with gaps unless it is contiguous."""
    if x is None or x.flags.c_contiguous:
        return x if x is None else gpu.asarray(x)
    order = np.argsort([-abs(stride) for stride in x.strides], kind="stable")
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in x.strides)
    padded = np.pad(x[flips].transpose(order), [(0, 0)] * (x.ndim - 1) + [(1, 2)], constant_values=-77)
    return gpu.asarray(np.ascontiguousarray(padded))[..., 1:-2].transpose(*np.argsort(order).tolist())[flips]


def bound(gpu, op, *inputs, precision="float32", opset=NEWEST_OPSET, **attributes):
    values = [None if x is None else Value(f"x{n}", x.dtype, x.shape) for n, x in enumerate(inputs)]
    node = Node(op, values, [Value("y")], attributes, FUSED if (FUSED, op) in BINDERS else "", opset=opset)
    device = Device(gpu, precision, dict(zip(values, inputs)))
    return node, device, BINDERS[node.domain, op](device, node, definition_of(node).keywords(node))


def check(gpu, op, *inputs, rtol=1e-5, atol=1e-5, falls_back=False, **attributes):
    node, device, operator = bound(gpu, op, *inputs, **attributes)
    result = operator.run(*(on_device(gpu, device.arrays.get(value)) for value in operator.inputs)).get()
    wide = [x.astype(np.float64) if x is not None and x.dtype == np.float32 else x for x in inputs]
    with np.errstate(all="ignore"):
        expected = np.asarray(OperatorFactory().portable(node).run(*wide)).astype(np.float32)
    assert (result.dtype, result.shape, device.fell_back) == (np.float32, expected.shape, falls_back)
    np.testing.assert_allclose(result, expected, rtol=rtol, atol=atol)
    return result


@pytest.mark.parametrize("op", UNARY_OPERATIONS)
def test_unary_operations_keep_special_values_and_tails(gpu, op):
    x = np.concatenate([SPECIAL, 3 * normal(300)])
    # A GPU flushes denormal results to zero.
    check(gpu, "Elementwise", x, program=((op, (0,)),), rtol=2e-5, atol=2e-7 if op == "HardSwish" else 1e-36)


@pytest.mark.parametrize("op", BINARY_OPERATIONS)
def test_binary_operations_are_correctly_rounded(gpu, op):
    x = np.concatenate([SPECIAL, normal(20)])
    check(gpu, "Elementwise", x[:, None], x, program=((op, (0, 1)),), rtol=0, atol=1.2e-38)


def test_rounding_to_half_is_exact_at_ties_and_limits(gpu):
    halves = np.arange(0, 0x7C00, 7, dtype=np.uint16)
    below, above = (x.view(np.float16).astype(np.float32) for x in (halves, halves + 1))
    ties = np.append((below + above) / 2, np.float32([65504, 65520]))
    x = np.concatenate([below, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    check(gpu, "Elementwise", x, program=(("RoundToHalf", (0,)),), rtol=0, atol=0)


MULTIPLY_ADD = (("Mul", (0, 1)), ("Add", (3, 2)))


def test_a_product_is_rounded_before_it_is_added(gpu):
    a, b = normal(99), normal(99, seed=1)
    assert not check(gpu, "Elementwise", a, b, -(a * b), program=MULTIPLY_ADD).any()


def test_programs_broadcast_over_any_layout_with_one_kernel(gpu):
    random = np.random.default_rng(0)
    elementwise.ElementKernel(MULTIPLY_ADD, 3)
    compiled = elementwise._kernel.cache_info().misses
    for shape in [(), (0, 3), (255,), (256,), (257,), *(random.integers(1, 4, n % 7) for n in range(40))]:
        operands = []
        for seed in range(3):
            own = [size if random.random() < 0.7 or not seed else 1 for size in shape][seed // 2 :]
            order = random.permutation(len(own))
            x = normal(*(own[axis] for axis in order), seed=seed).transpose(np.argsort(order))
            operands.append(x[::-1] if x.ndim and random.random() < 0.3 else x)
        check(gpu, "Elementwise", *operands, program=MULTIPLY_ADD)
    assert elementwise._kernel.cache_info().misses == compiled


@pytest.mark.parametrize("width", [8, 6])
def test_a_thread_takes_a_run_of_elements_where_rows_allow(gpu, monkeypatch, width):
    monkeypatch.setattr(elementwise, "RUNS_FROM", 0)
    check(gpu, "Elementwise", normal(width, 70).T, normal(width)[::-1], normal(2, 70, 1), program=MULTIPLY_ADD)


def test_kernels_loop_over_what_their_grid_leaves(gpu, monkeypatch):
    monkeypatch.setattr(strides, "MOST_BLOCKS", 2)
    monkeypatch.setattr(rows, "MOST_BLOCKS", 2)
    x = normal(1, 7, 200)
    check(gpu, "Elementwise", x, x, x, program=MULTIPLY_ADD)
    check(gpu, "Rotary", x, normal(1, 1, 7, 50), normal(1, 1, 1, 50), heads=4)
    check(gpu, "Norm", x, epsilon=1e-5, centered=True)
    check(gpu, "Softmax", x)
    check(gpu, "Gather", x[0], np.arange(7)[::-1])


@pytest.mark.parametrize("width", [0, 1, 31, 128, 129, 768, 4097])
@pytest.mark.parametrize("centered", [False, True])
def test_norm(gpu, width, centered):
    options = {"epsilon": 1e-5, "centered": centered}
    check(gpu, "Norm", normal(2, 2, width) + 1, normal(width), normal(width, seed=1), **options)
    check(gpu, "Norm", normal(width, 3).T, None, normal(1), **options)


def test_cupy_gets_zero_for_an_omitted_operand_and_never_none(stand_in, monkeypatch):
    given = []
    monkeypatch.setattr(
        rows._NORMALIZE[4096], "_compiled", lambda grid, block, values, shared_mem: given.extend(values)
    )
    rows.normalize(None, stand_in.asarray(normal(2, 3)), epsilon=1e-5, centered=True)
    sums, a, b, scale, bias = (given[position] for position in (6, 7, 10, 13, 15))
    assert {x.tobytes() for x in (sums, a, b, scale, bias)} == {bytes(8)}


def test_norm_is_accurate_far_from_zero_and_keeps_nan_in_its_row(gpu):
    x = np.float32([[40000, 40001, 40002, 40003], [1e7, 1e7, 1e7, 1e7 + 1], [1e10] * 4, [1, np.nan, 2, 3]])
    check(gpu, "Norm", x, epsilon=1e-5, centered=True)
    check(gpu, "Norm", 40000 + normal(2, 777), epsilon=1e-12, centered=True)
    check(gpu, "Norm", x[:1], normal(3, 4), epsilon=1e-5, centered=True, falls_back=True)


@pytest.mark.parametrize("width", [0, 1, 31, 128, 129, 4097])
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_softmax(gpu, width, axis):
    check(gpu, "Softmax", np.moveaxis(10 * normal(2, 2, width), -1, axis), axis=axis, atol=1e-30)


def test_softmax_of_special_rows(gpu):
    x = np.float32([[-np.inf] * 3, [LOWEST] * 3, [0, -np.inf, 1], [0, np.nan, 1], [0, np.inf, 1], [1e30, 0, 1e30]])
    check(gpu, "Softmax", x)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_gather(gpu, dtype, shape):
    positions = np.asarray(np.random.default_rng(0).integers(-5, 5, shape), dtype)
    check(gpu, "Gather", normal(5, 129), positions, atol=0, rtol=0)
    check(gpu, "Gather", normal(33, 5).T, positions.T, atol=0, rtol=0)


def test_the_gather_kernel_reads_nothing_outside_its_table(gpu):
    positions = np.int64([3, -4, 2**62, -(2**63), 2**32, 2])
    checks = PendingChecks()
    with checks.collecting():
        result = rows.gather(gpu.ones((5, 4), np.float32)[1:4], gpu.asarray(positions)).get()
    assert np.isnan(result[:-1]).all() and (result[-1] == 1).all()
    with pytest.raises(IndexError, match=f"index {2**62} is out of bounds"):
        checks.verify()


def test_binders_decline_what_they_have_no_kernel_for(gpu):
    x = normal(2, 3, 4)
    assert bound(gpu, "Softmax", x, axis=1, opset=11)[2] is None
    assert bound(gpu, "Softmax", x.astype(np.float64))[2] is None
    assert bound(gpu, "MatMul", np.eye(2, dtype=int), np.eye(2, dtype=int))[2] is None
    assert bound(gpu, "Gather", x[0], np.int64([0]), axis=1)[2] is None


@pytest.mark.parametrize("angles", [(1, 1, 5, 6), (2, 1, 5, 6), (2, 1, 1, 6)])
def test_rotary(gpu, angles):
    check(gpu, "Rotary", normal(2, 5, 54)[..., 18:36], normal(*angles), normal(*angles, seed=1), heads=3)


@pytest.mark.parametrize(
    "a, b",
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((3, 4), (2, 4, 1)),
        ((2, 3, 1, 4), (2, 3, 4, 5)),
        ((2, 1, 3, 1), (3, 1, 5)),
        ((0, 2, 3), (1, 3, 4)),
        ((2, 0), (0, 3)),
        ((65, 130), (130, 67)),
    ],
)
def test_matmul_in_every_layout(gpu, a, b):
    def layouts(shape):
        x = normal(*shape)
        return [x, normal(*shape[::-1]).T, x[::-1], normal(*shape[:-1], shape[-1] + 1)[..., 1:]]

    for left in layouts(a):
        for right in layouts(b):
            check(gpu, "MatMul", left, right, atol=1e-6 * a[-1])


def test_matmul_names_sizes_that_differ(gpu):
    with pytest.raises(ValueError, match="3 and 4"):
        products.matmul("float32", gpu.ones((2, 3), np.float32), gpu.ones((4, 2), np.float32))


@pytest.mark.parametrize("bias", [None, normal(12)])
def test_linear(gpu, bias):
    x, weights = normal(2, 3, 9), (normal(9, 5), normal(9, 7))
    check(gpu, "Linear", x, bias, *weights, weights=2)
    epilogue = (("Gelu", (0,)), ("Mul", (2, 0)), ("Add", (3, 1)))
    for other in (normal(2, 3, 12), normal(4, 1, 1, 12)):
        check(gpu, "Linear", x, bias, *weights, other, weights=2, epilogue=epilogue)
    check(gpu, "Linear", normal(2, 0), bias, normal(0, 12))


def test_only_the_lower_precisions_round_their_operands(gpu):
    x, identity = normal(64, 64), np.eye(64, dtype=np.float32)
    check(gpu, "Linear", x, None, identity, rtol=0, atol=0)
    for precision in ("int16", "int8"):
        check(gpu, "Linear", x, None, identity, precision=precision, rtol=2**-10, atol=0)


def test_products_ask_for_their_precision_and_copy_no_transposed_operand(stand_in):
    x = stand_in.asarray(normal(5, 3, 8)).transpose(1, 0, 2)
    stand_in.stand_in.clear()
    for precision in ("float32", "int16", "int8"):
        products.matmul(precision, x, x.swapaxes(1, 2))
    assert cublas.library().products == [(cublas_stand_in.FLOAT32, 3), *[(cublas_stand_in.TF32, 3)] * 2]
    assert stand_in.stand_in.launches == 3


def test_the_environment_cannot_lower_float32(stand_in, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    check(stand_in, "MatMul", normal(2, 3), normal(3, 2))
    assert cublas.library().products == [(cublas_stand_in.PEDANTIC, 1)]


def test_threads_have_their_own_handles_and_pass_them_on(gpu):
    handles = [cublas.handle(), cublas.handle()]
    for _ in range(2):
        thread = threading.Thread(target=lambda: handles.append(cublas.handle()))
        thread.start()
        thread.join()
    assert handles[0] == handles[1] != handles[2] == handles[3]


def test_cublas_is_found_by_the_runtimes_version(stand_in, monkeypatch):
    def missing(name):
        raise OSError(f"{name} was not found")

    monkeypatch.setattr(stand_in.cuda, "cublas", None, raising=False)
    monkeypatch.setattr(stand_in.cuda.runtime, "runtimeGetVersion", lambda: 13010)
    monkeypatch.setattr(cublas.ctypes, "CDLL", missing)
    with pytest.raises(UnsupportedError, match=r"needs cuBLAS 13 \((libcublas\.so\.13|cublas64_13\.dll) was"):
        LOAD_CUBLAS()


def test_a_layer_replays_from_a_graph(gpu):
    linear = products.Linear("float32", gpu.asarray(normal(8, 24)), gpu.asarray(normal(24)), (), 0)

    def layer(x):
        y = linear(rows.normalize(None, x, epsilon=1e-5, centered=True))
        return heads.attend(None, y[..., :8], y[..., 8:16], y[..., 16:], scale=0.5, split=(2, 2, 2), merge=True)

    stream, pool = gpu.cuda.Stream(non_blocking=True), gpu.cuda.MemoryPool()
    gpu.cuda.runtime.deviceSynchronize()
    with stream:
        x = gpu.asarray(normal(1, 5, 8))
        expected = layer(x).get()
        x.fill(0)
        with gpu.cuda.using_allocator(pool.malloc):
            layer(x)  # fills the pool, since a capture may not allocate
            stream.begin_capture()
            result = layer(x)
            graph = stream.end_capture()
        x.set(normal(1, 5, 8))
        graph.launch(stream)
        np.testing.assert_array_equal(result.get(), expected)


def operands(queries, keys, depth=8, width=8, batch=1, count=2):
    sizes = (queries, depth), (keys, depth), (keys, width)
    return [normal(batch, count, *size, seed=seed) for seed, size in enumerate(sizes)]


@pytest.fixture(
    params=[Capabilities(processors, has_tf32) for has_tf32 in (False, True) for processors in (0, 1 << 20)],
    ids=["tall blocks", "short blocks", "tensor cores", "tensor cores with shared keys"],
)
def any_blocks(request, gpu, monkeypatch):
    if request.param.has_tf32 and not heads.capabilities().has_tf32:
        pytest.skip("needs TF32")
    monkeypatch.setattr(heads, "capabilities", lambda: request.param)


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("causal", ["no", "start", "end"])
@pytest.mark.parametrize("queries, keys", [(1, 1), (3, 63), (8, 64), (15, 65), (16, 129), (17, 5), (67, 67)])
def test_attention_around_its_tiles(gpu, queries, keys, causal):
    check(gpu, "Attention", *operands(queries, keys, count=1), scale=0.7, causal=causal)


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("depth, width", [(1, 1), (63, 65), (64, 64), (65, 63), (130, 129), (80, 96), (128, 4)])
def test_attention_with_any_head_size(gpu, depth, width):
    check(gpu, "Attention", *operands(9, 70, depth, width), scale=depth**-0.5)


@pytest.mark.parametrize("mask", [(6,), (5, 6), (2, 1, 1, 6), (1, 4, 5, 6), (2, 4, 5, 1)])
def test_attention_reads_packed_and_grouped_heads(gpu, mask):
    q, packed = normal(2, 5, 32), normal(2, 6, 32)
    options = {"scale": 0.3, "groups": 2, "merge": True}
    check(gpu, "Attention", q, packed[..., :16], packed[..., 16:], normal(*mask), split=(4, 2, 2), **options)
    k, v = normal(1, 2, 8, 6).swapaxes(2, 3), normal(2, 2, 6, 3)
    check(gpu, "Attention", q[:1], k, v, normal(*mask), split=(4, 0, 0), **options)


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("masked_rows", ["nan", "zero", "nan_to_zero"])
@pytest.mark.parametrize("causal", ["no", "end"])
def test_attention_on_masked_rows(gpu, masked_rows, causal):
    q, k, v = operands(10, 130)
    mask = np.zeros((10, 130), np.float32)
    mask[0], mask[1], mask[2, :128], mask[3, 3:], mask[4, :70] = -np.inf, LOWEST, -np.inf, -np.inf, LOWEST
    mask[5, 2], mask[6, 100], mask[7], mask[7, 66] = np.nan, np.inf, -np.inf, np.nan
    q[:, :, 1], q[:, :, 8] = np.nan, np.nan  # the lowest float replaces even these scores
    check(gpu, "Attention", q, k, v, mask, scale=1.0, causal=causal, masked_rows=masked_rows)
    check(gpu, "Attention", *operands(20, 2), scale=1.0, causal=causal, masked_rows=masked_rows)


def test_attention_leaves_rare_shapes_to_its_definition(gpu):
    check(gpu, "Attention", *operands(3, 0), scale=1.0, falls_back=True)
    check(gpu, "Attention", *operands(1, 4), normal(3, 4), scale=1.0, falls_back=True)


@pytest.mark.parametrize("precision, bound", [("float32", 5e-7), ("int16", 1e-3)])
@pytest.mark.usefixtures("any_blocks")
def test_attention_is_as_exact_as_its_precision(gpu, precision, bound):
    q, k, v = operands(16, 200, 64, 64, count=1)
    result = check(gpu, "Attention", q, k, v, scale=0.125, precision=precision, atol=10 * bound)
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 8)
    exact = weights / weights.sum(-1, keepdims=True) @ v
    assert np.linalg.norm(result - exact) < bound * np.linalg.norm(exact)


@pytest.mark.usefixtures("any_blocks")
def test_attention_passes_infinite_values_on(gpu):
    q, k, v = operands(3, 20)
    v[0, 0, 5, 1], v[0, 1, 17, 2], k[0, 0, 3, 0], q[..., 0] = np.inf, -np.inf, -np.inf, 1
    assert np.isinf(check(gpu, "Attention", q, k, v, scale=0.5)).sum() == 6


@pytest.mark.parametrize(("start", "pitch"), [(0, 12), (4, 12), (1, 12), (0, 10)])
def test_attention_reads_views_of_any_alignment(gpu, start, pitch):
    whole = np.random.default_rng(0).standard_normal((1, 2, 19, pitch), np.float32)
    x, view = whole[..., start : start + 8], gpu.asarray(whole)[..., start : start + 8]
    result = heads.attend(None, view, view, view, scale=0.5)
    np.testing.assert_allclose(result.get(), attend(np, x, x, x, scale=0.5), atol=1e-5)
