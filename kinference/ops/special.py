"""The error function, which NumPy lacks.

For x >= 0, erfc(x) = exp(-x^2) * p(t) / (1 + 2x) with t = (x - 4) / (x + 4). p is smooth and stays near 1 on all
of [-1, 1], so a polynomial for it keeps relative accuracy through the whole tail. Near 0, where 1 - erfc
cancels, erf is its Taylor series. Everything is evaluated in float64: float64 results are within 8 ulp, and
narrower ones, which need fewer terms, within 1 ulp.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from kinference.ops.arrays import Array, Namespace, like

# p interpolated at Chebyshev nodes in 120-digit arithmetic, highest power first.
_TAIL_FLOAT32 = (
    0.00011660799658166694, -0.0002486322974476492, -0.0007163394718890913, 0.005082809154341805,
    -0.016222274556440326, 0.037139916895707926, -0.06632325953594628, 0.09374044379277174,
    -0.10103995084812757, 0.06809613205416176, 0.015379683653270457, -0.13962108431457343,
    1.2329951186255526,
)  # fmt: skip
_TAIL_FLOAT64 = (
    -2.7641202337345795e-10, 9.29762526370966e-10, 3.232397344508204e-09, -1.2338731403798444e-08,
    -2.0725802488181963e-08, 1.0631817593818149e-07, 7.771943241086913e-08, -8.210647933297337e-07,
    2.9173425573089733e-07, 5.70657829924074e-06, -1.1221135665965907e-05, -2.4397731143023292e-05,
    0.00015062142608651945, -0.0001992571524726518, -0.0007577732435942576, 0.005031970069102256,
    -0.01619773406293477, 0.037167515526338006, -0.06633036581186058, 0.09373283499911264,
    -0.10103906603631811, 0.06809705425466839, 0.015379652102619974, -0.13962111684056228,
    1.2329951186255526,
)  # fmt: skip

# erf(x) / x in powers of x^2, highest first.
_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in reversed(range(18))]
_UNDERFLOW = 28.0  # erfc is 0 in float64 from here on
_PIECE = 8192  # elements


def _in_pieces(function: Callable[[Namespace, Array], Array]) -> Callable[[Namespace, Array], Array]:
    """Dozens of passes over each element are four times faster on pieces that stay in a CPU's cache."""

    def piecewise(xp: Namespace, x: Array) -> Array:
        if xp is not np or x.size <= _PIECE:
            return function(xp, x)
        flat = x.ravel()
        pieces = [function(xp, flat[start : start + _PIECE]) for start in range(0, x.size, _PIECE)]
        return np.concatenate(pieces).reshape(x.shape)

    return piecewise


@_in_pieces
def erf(xp: Namespace, x: Array) -> Array:
    wide, precise = x.astype(np.float64), x.dtype == np.float64
    size = xp.abs(wide)
    series, reach = (_SERIES, 1.0) if precise else (_SERIES[-4:], 0.125)
    near_zero = wide * _polynomial(series, xp.minimum(size, reach) ** 2)
    return like(xp.where(size < reach, near_zero, xp.copysign(1 - _tail(xp, size, precise), wide)), x)


@_in_pieces
def erfc(xp: Namespace, x: Array) -> Array:
    return like(_erfc(xp, x.astype(np.float64), x.dtype == np.float64), x)


@_in_pieces
def normal_cdf(xp: Namespace, x: Array) -> Array:
    """erfc(-x / sqrt(2)) / 2 in float64: rounding the argument to float32 would cost x^2 ulp in the tail."""
    return 0.5 * _erfc(xp, x.astype(np.float64) * -math.sqrt(0.5), x.dtype == np.float64)


def _erfc(xp: Namespace, x: Array, precise: bool) -> Array:
    tail = _tail(xp, xp.abs(x), precise)
    return xp.where(x < 0, 2 - tail, tail)


def _tail(xp: Namespace, x: Array, precise: bool) -> Array:
    """erfc of a float64 array that is not negative."""
    x = xp.minimum(x, _UNDERFLOW)
    result = _polynomial(_TAIL_FLOAT64 if precise else _TAIL_FLOAT32, (x - 4) / (x + 4))
    result /= 1 + 2 * x
    if not precise:
        return result * xp.exp(-x * x)
    # exp would magnify the rounding of x^2, so split off a head whose square is exact.
    head = x.astype(np.float32).astype(np.float64)
    return result * xp.exp((head - x) * (head + x)) * xp.exp(-head * head)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result *= x
        result += coefficient
    return result
