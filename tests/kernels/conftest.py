import zlib

import numpy as np
import pytest
import threadpoolctl

from kinference.cpu import machine, runtime


@pytest.fixture(autouse=True, scope="module")
def single_threaded_blas():
    """NumPy's spinning workers would take the cores from the kernels' own."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True, params=runtime.instruction_sets())
def instruction_set(request):
    """Every test in this folder runs on each instruction set that the CPU has."""
    runtime.use_instruction_set(request.param)
    yield request.param
    runtime.use_instruction_set(machine.instruction_set().value)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so a failure repeats when the test runs alone."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=["int16", "int8"])
def format(request, instruction_set):
    has_int16 = instruction_set.startswith("avx")
    has_int8 = instruction_set.endswith(("vnni", "dot"))
    if not (has_int16 if request.param == "int16" else has_int8):
        pytest.skip("this instruction set takes a wider format")
    return request.param
