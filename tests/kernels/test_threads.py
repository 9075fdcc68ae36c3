"""No result depends on the number of threads, and no thread's floating-point mode is changed."""

from functools import partial

import numpy as np
import pytest
from kernels.arrays import assert_same_bits, normal
from kernels.graphs import load, node

from kinference import kernels
from kinference.cpu import machine, movement


def linear(x, w, threads, precision="float32"):
    nodes = [node("MatMul", "x w", "product"), node("Gelu", "product", "y")]
    return load(nodes, {"x": x}, {"w": w}, threads, precision).predict({"x": x})["y"]


CASES = {  # name: (kernel, the shapes of its operands)
    "matmul": (kernels.matmul, [(130, 600), (600, 210)]),
    "matmul, tall": (kernels.matmul, [(900, 530), (530, 20)]),
    "matmul, one row": (kernels.matmul, [(1, 1100), (1100, 700)]),
    "matmul, few rows": (kernels.matmul, [(13, 1100), (1100, 300)]),
    "matmul, transposed": (lambda a, b, threads: kernels.matmul(a, b.T, threads=threads), [(2, 600), (700, 600)]),
    "matmul, batched": (kernels.matmul, [(7, 40, 64), (7, 64, 50)]),
    "linear": (linear, [(70, 600), (600, 210)]),
    "linear, one row": (linear, [(1, 1100), (1100, 500)]),
    "matmul, prepacked": (kernels.matmul, [(515, 70), (70, 401)]),
    "matmul, int16": (partial(kernels.matmul, precision="int16"), [(115, 530), (530, 101)]),
    "matmul, int8": (partial(kernels.matmul, precision="int8"), [(115, 300), (300, 197)]),
    "linear, int16": (partial(linear, precision="int16"), [(21, 1100), (1100, 101)]),
    "linear, int8": (partial(linear, precision="int8"), [(21, 300), (300, 197)]),
    "linear, narrow": (lambda x, w, threads: linear(x, np.rint(w), threads), [(99, 130), (130, 150)]),
    "softmax": (kernels.softmax, [(101, 700)]),
    "layer_norm": (kernels.layer_norm, [(101, 700), (700,), (700,)]),
    "gelu": (kernels.gelu, [(101, 700)]),
    "attention": (kernels.attention, [(1, 3, 150, 24)] * 3 + [(150, 150)]),
    "attention, causal": (lambda *x, threads: kernels.attention(*x, causal=True, threads=threads), [(300, 8)] * 3),
    "attention, one query": (kernels.attention, [(2, 6, 1, 64), (2, 2, 600, 64), (2, 2, 600, 64)]),
    "attention, int16": (
        partial(kernels.attention, causal=True, precision="int16"),
        [(1, 1, 130, 48)] * 3 + [(130, 130)],
    ),
    "transpose": (lambda x, threads: movement.copy(x.T, threads), [(301, 270)]),
    "concatenate": (lambda *x, threads: movement.concatenate(1, threads, *x), [(301, 270), (301, 3)]),
    "gather": (lambda x, threads: movement.gather(1, threads, x, np.arange(900) % 7), [(3, 7, 33)]),
}


@pytest.fixture(autouse=True)
def teams_larger_than_the_machine(monkeypatch):
    monkeypatch.setattr(machine, "team", lambda threads: threads or 0)


@pytest.mark.parametrize("name", CASES)
def test_results_have_the_same_bits(rng, name):
    kernel, shapes = CASES[name]
    operands = [normal(rng, *shape) for shape in shapes]
    alone = kernel(*operands, threads=1)
    for threads in (2, 3, 7):
        assert_same_bits(kernel(*operands, threads=threads), alone, f"{threads} threads")


@pytest.mark.parametrize("name", CASES)
def test_denormals_still_work_after_a_kernel(rng, name):
    kernel, shapes = CASES[name]
    denormals = np.full(1 << 17, 1024, np.uint32).view(np.float32)
    halved = np.full(1 << 17, 512, np.uint32).view(np.float32)
    for threads in (1, 2):
        kernel(*(normal(rng, *shape) for shape in shapes), threads=threads)
        assert_same_bits(denormals / 2, halved, "on the caller")
        assert_same_bits(kernels.gelu(denormals, "tanh", threads), halved, "on the workers")
