"""The hot kernels, on NumPy arrays.

Arguments of any real type are computed in float32, and results are float32. `threads=None` suits the machine.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinference.cpu import machine, rows
from kinference.cpu.attention import Attention
from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.matmul import matmul as native_matmul
from kinference.errors import InputError
from kinference.ops.fused import attend
from kinference.options import checked_precision, checked_threads

__all__ = ["attention", "gelu", "layer_norm", "matmul", "softmax"]


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    precision: str = "float32",
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """`a @ b`, with NumPy's rules for vectors and batches. `out` is a writable float32 array of that shape."""
    a, b = _floats(a, "a"), _floats(b, "b")
    multiply = partial(native_matmul, checked_precision(precision), _team(threads))
    if out is None:
        return _call("matmul", multiply, a, b)
    if not isinstance(out, np.ndarray) or out.dtype != np.float32 or not out.flags.writeable:
        raise InputError("out must be a writable float32 array")
    if out.flags.carray and not (np.may_share_memory(out, a) or np.may_share_memory(out, b)):
        return _call("matmul", multiply, a, b, out)
    out[...] = _call("matmul", multiply, a, b, np.empty(out.shape, np.float32))
    return out


def softmax(x: ArrayLike, axis: int = -1, threads: int | None = None) -> np.ndarray:
    team = _team(threads)
    if not isinstance(axis, int | np.integer):
        raise InputError(f"axis must be an integer, not {axis!r}")
    return _call("softmax", lambda x: rows.softmax(team, x.swapaxes(axis, -1)).swapaxes(axis, -1), _floats(x, "x"))


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    epsilon: float = 1e-5,
    threads: int | None = None,
) -> np.ndarray:
    """Normalize along the last axis. `scale` and `bias` are vectors of its length."""
    vectors = [None if each is None else _floats(each, name) for each, name in ((scale, "scale"), (bias, "bias"))]
    norm = rows.Norm(_number(epsilon, "epsilon"), True, _team(threads))
    return _call("layer_norm", norm, _floats(x, "x"), *vectors)


def gelu(x: ArrayLike, approximate: str = "none", threads: int | None = None) -> np.ndarray:
    """GELU by the error function, or by its approximation if `approximate` is "tanh"."""
    if approximate not in ("none", "tanh"):
        raise InputError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    program = (("Gelu" if approximate == "none" else "GeluTanh", (0,)),)
    return BlockProgram(program, 1, _team(threads))(_floats(x, "x"))


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    precision: str = "float32",
    threads: int | None = None,
) -> np.ndarray:
    """`softmax(q k' * scale + mask) v` on [batch, heads, tokens, size]; leading axes may be left out.

    `k` and `v` may have fewer heads than `q`, each serving a group. `mask` is added to the scores or, if
    boolean, is true where a key is visible. With `causal`, the last query sees up to the last key. A query
    that sees no key gives zeros. `scale` defaults to the inverse root of the head size.
    """
    operands = [_floats(q, "q"), _floats(k, "k"), _floats(v, "v")]
    rank = max(x.ndim for x in operands)
    if rank > 4 or min(x.ndim for x in operands) < 2:
        raise InputError(f"q, k and v must have rank 2 to 4, not shapes {[list(x.shape) for x in operands]}")
    q, k, v = (x[(None,) * (4 - x.ndim)] for x in operands)
    if mask is not None:
        mask = np.asarray(mask)
        mask = np.where(mask, np.float32(0), np.float32(-np.inf)) if mask.dtype == bool else _floats(mask, "mask")
        if mask.ndim > rank:
            raise InputError(f"the mask has rank {mask.ndim}, and the scores only {rank}")
    options: dict[str, Any] = {
        "scale": max(q.shape[3], 1) ** -0.5 if scale is None else _number(scale, "scale"),
        "causal": "end" if causal else "no",
        "masked_rows": "zero",
        "split": (0, 0, 0),
        "groups": q.shape[1] // k.shape[1] if 1 < k.shape[1] < q.shape[1] else 1,
        "merge": False,
    }
    with np.errstate(all="ignore"):
        result = _call(
            "attention",
            Attention(partial(attend, np, **options), checked_precision(precision), _team(threads), **options),
            q,
            k,
            v,
            mask,
        )
    return result.reshape(result.shape[4 - rank :])


def _team(threads: int | None) -> int:
    return 0 if threads is None else machine.team(checked_threads(threads))


def _number(given: object, name: str) -> float:
    if not isinstance(given, Real):
        raise InputError(f"{name} must be a real number, not {given!r}")
    return float(given)


def _floats(given: ArrayLike, name: str) -> np.ndarray:
    if type(given) is np.ndarray and given.dtype == np.float32:
        return given
    try:
        return np.asarray(given).astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error


def _call(name: str, kernel: Callable[..., np.ndarray], *arrays: np.ndarray | None) -> np.ndarray:
    try:
        return kernel(*arrays)
    except ValueError as error:
        shapes = " and ".join(str(list(array.shape)) for array in arrays if array is not None)
        raise InputError(f"{name} of shapes {shapes}: {error}") from error
