"""Activations that exporters spell out."""

from __future__ import annotations

import math

from kinference.optimize.patterns import any_of, fusion, op, products, variable

_x = variable("x")
_erf = op("Erf", _x / math.sqrt(2) | _x * math.sqrt(0.5))

_cubic_term = op("Pow", _x, 3) * 0.044715 | _x * _x * _x * 0.044715 | any_of(products(_x, _x, 0.044715)) * _x
_factored = any_of(products(_x, math.sqrt(2 / math.pi), any_of(products(_x, _x, 0.044715)) + 1))
_tanh = op("Tanh", (_x + _cubic_term) * math.sqrt(2 / math.pi) | _factored)

RULES = [
    *(fusion(each, lambda graph, x: graph.emit("Gelu", x)) for each in products(_erf + 1, _x, 0.5)),
    *(fusion(each, lambda graph, x: graph.emit_fused("GeluTanh", x)) for each in products(_tanh + 1, _x, 0.5)),
    fusion(op("Mul", op("Sigmoid", _x), _x), lambda graph, x: graph.emit_fused("Silu", x)),
]
