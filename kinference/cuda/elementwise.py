"""Element programs as generated kernels. Sizes and strides are arguments, so one kernel serves every shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from kinference.cuda.kernel import Kernel, source_of
from kinference.cuda.runtime import cupy
from kinference.cuda.strides import Array, Shape, flat_launch, indices, merged_axes, strides_over
from kinference.ops.fused import BINARY_OPERATIONS, UNARY_OPERATIONS, ElementProgram

_AXES = 4  # operands that need more, once neighbouring axes are merged, are copied first
_RUN = 4
RUNS_FROM = 1 << 17  # elements; fewer need a thread each to fill a GPU


def _source(program: ElementProgram, inputs: int, run: int) -> str:
    """A thread finds its place once for a `run` of neighbours, which has to divide the innermost size."""
    axes = range(_AXES)
    parameters = ["float* out", "Index count", *(f"Index size{axis}" for axis in axes)]
    parameters += [f"Index stride{n}_{axis}" for n in range(inputs) for axis in axes]
    parameters += [f"const float* in{n}" for n in range(inputs)]  # not restricted: the first may be `out`
    starts = [" + ".join(f"at{axis} * stride{n}_{axis}" for axis in axes) for n in range(inputs)]
    values = [f"in{n}[{start} + i * stride{n}_0]" for n, start in enumerate(starts)]
    values += [f"{op}({', '.join(f'value{n}' for n in operands)})" for op, operands in program]
    lines = [
        source_of("basics.cu", "operations.cu"),
        f"struct __align__({4 * run}) Run {{ float at[{run}]; }};",
        f'extern "C" __global__ void run_program({", ".join(parameters)}) {{',
        f"    for (Index place = first_element(); place < count / {run}; place += element_step()) {{",
        f"        Index position = place * {run};",
        *(f"        const Index at{axis} = peel(position, size{axis});" for axis in axes),
        "        Run results;",
        "#pragma unroll",
        f"        for (int i = 0; i < {run}; i++) {{",
        *(f"            const float value{n} = {value};" for n, value in enumerate(values)),
        f"            results.at[i] = value{len(values) - 1};",
        "        }",
        "        ((Run*)out)[place] = results;",
        "    }",
        "}",
    ]
    return "\n".join(lines)


@lru_cache(maxsize=1024)
def _kernel(program: ElementProgram, inputs: int, run: int) -> Kernel:
    return Kernel(_source(program, inputs, run), "run_program")


@lru_cache(maxsize=1024)
def _walk(shape: Shape, strides: tuple[Shape, ...]) -> tuple[np.int64, ...] | None:
    """The kernel's count, sizes and strides, or None if it has too few axes."""
    axes = merged_axes(shape, strides)
    if len(axes) > _AXES:
        return None
    sizes, steps = zip(*axes, *[(1, (0,) * len(strides))] * (_AXES - len(axes)))
    return indices(math.prod(shape), *sizes, *(step for operand in zip(*steps) for step in operand))


class ElementKernel:
    """Runs a program on float32 arrays, with broadcasting."""

    def __init__(self, program: ElementProgram, inputs: int) -> None:
        self._kernels = {run: _kernel(program, inputs, run) for run in (1, _RUN)}

    def __call__(self, *inputs: Array, reuse_first: bool = False) -> Array:
        """With `reuse_first`, the first input is new and contiguous, and may be overwritten by the result."""
        xp = cupy()
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        out = inputs[0] if reuse_first and inputs[0].shape == shape else xp.empty(shape, np.float32)
        if not out.size:
            return out
        while (walk := _walk(shape, tuple(strides_over(shape, x) for x in inputs))) is None:
            inputs = tuple(xp.ascontiguousarray(xp.broadcast_to(x, shape)) for x in inputs)
        run = _RUN if out.size >= RUNS_FROM and not walk[1] % _RUN else 1
        self._kernels[run](*flat_launch(out.size // run), out, *walk, *inputs)
        return out


def sources() -> Iterable[str]:
    yield _source(tuple((op, (n,)) for n, op in enumerate(UNARY_OPERATIONS)), 1, 1)
    count = len(BINARY_OPERATIONS)
    yield _source(tuple((op, (n, count + n)) for n, op in enumerate(BINARY_OPERATIONS)), count + 1, _RUN)
