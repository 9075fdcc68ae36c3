"""Recurrent layers. Each is a cell, which takes one step, in the one time loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.ops import activations as formulas
from kinference.ops.arrays import FLOAT32, MICROSOFT, Array, Namespace, check_same_type, choose, like, widen
from kinference.ops.quantization import quantize_dynamically

Activation: TypeAlias = Callable[[Array], Array]
States: TypeAlias = tuple[Array, ...]  # the hidden state, and an LSTM's cell state
Product: TypeAlias = Callable[..., Array]  # of rows and, if given, a slice of the weights' columns

GOES_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _affine(xp: Namespace, x: Array, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


def _thresholded_relu(xp: Namespace, x: Array, alpha: float = 1.0) -> Array:
    return xp.where(x >= alpha, x, 0)  # unlike the operator of that name, it keeps alpha itself


def _scaled_tanh(xp: Namespace, x: Array, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * xp.tanh(beta * x)


# Each takes its parameters from activation_alpha and activation_beta, while those last.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "relu": (formulas.relu, ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (formulas.sigmoid, ()),
    "affine": (_affine, ("alpha", "beta")),
    "leakyrelu": (formulas.leaky_relu, ("alpha",)),
    "thresholdedrelu": (_thresholded_relu, ("alpha",)),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (formulas.hard_sigmoid, ("alpha", "beta")),
    "elu": (formulas.elu, ("alpha",)),
    "softsign": (formulas.softsign, ()),
    "softplus": (formulas.softplus, ()),
}


class Kind(NamedTuple):
    gates: int
    activations: tuple[str, ...]


LSTM, GRU, RNN = Kind(4, ("sigmoid", "tanh", "tanh")), Kind(3, ("sigmoid", "tanh")), Kind(1, ("tanh",))


class _Direction(NamedTuple):
    """What a cell has for one direction."""

    from_state: Product  # with its bias
    activations: Sequence[Activation]
    clipped: Activation
    peepholes: Array


class _Matrices(NamedTuple):
    shape: tuple[int, ...]  # as LSTM has them: [directions, columns, depth]
    multiply: Callable[[int, Array, slice], Array]  # of a direction, rows, and some columns


def _float_matrices(xp: Namespace, weights: Array, x: Array) -> _Matrices:
    check_same_type(weights, x)
    wide = widen(weights)
    return _Matrices(weights.shape, lambda direction, rows, columns: xp.matmul(rows, wide[direction, columns].T))


def _byte_matrices(xp: Namespace, name: str, weights: Array, scale: Array, zero: Array) -> _Matrices:
    """Each product quantizes its rows, and sums exactly."""
    if weights.ndim != 3 or weights.dtype not in (np.int8, np.uint8):
        raise ValueError(f"{name} must be int8 or uint8, of rank 3")
    directions, depth, width = weights.shape
    if any(each is None or each.shape not in ((directions,), (directions, width)) for each in (scale, zero)):
        raise ValueError(f"{name} needs a scale and a zero point for each direction, or for each of its columns")
    check_same_type(weights, zero)
    steps = weights.astype(np.float64) - (zero[:, None] if zero.ndim == 2 else zero[:, None, None])

    def multiply(direction: int, rows: Array, columns: slice) -> Array:
        integers, step, middle = quantize_dynamically(xp, rows)
        sums = (integers.astype(np.float64) - middle) @ steps[direction]
        return (sums.astype(FLOAT32) * (step * scale[direction]))[:, columns]

    return _Matrices((directions, width, depth), multiply)


def activation_names(kind: Kind, directions: int, given: Sequence[str] | None) -> list[str]:
    """In lower case, for one direction after the other."""
    names = [name.lower() for name in given or kind.activations * directions]
    if kind is RNN and len(names) == 2:  # the attribute's default has two even for one direction
        return names[:directions]
    if len(names) != directions * len(kind.activations):
        raise ValueError(f"there are {len(names)} activations, and must be {directions * len(kind.activations)}")
    return names


def _activations(
    xp: Namespace, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for name in names:
        formula, parameters = choose(_ACTIVATIONS, name, "an activation")
        functions.append(partial(formula, xp, **{key: unused[key].pop(0) for key in parameters if unused[key]}))
    return functions


def _check_shapes(**pairs: tuple[Any, tuple[int, ...]]) -> None:
    for name, (given, shape) in pairs.items():
        if given is not None and given.shape != shape:
            raise ValueError(f"{name} has the shape {list(given.shape)}, and must have {list(shape)}")


def _biased(matrices: _Matrices, direction: int, bias: Array, rows: Array, columns: slice = slice(None)) -> Array:
    return matrices.multiply(direction, rows, columns) + bias[columns]


def _run_layer(
    xp: Namespace,
    kind: Kind,
    cell: Callable[..., States],
    x: Array,
    w: _Matrices,
    r: _Matrices,
    bias: Array,
    lengths: np.ndarray | None,
    initial: States,
    peepholes: Array,
    activation_alpha: Sequence[float],
    activation_beta: Sequence[float],
    activations: Sequence[str] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> tuple[Array, ...]:
    """Past its length, a sequence keeps its states and gives zeros."""
    backward, batch_first = choose(GOES_BACKWARD, direction, "direction"), choose({0: 0, 1: 1}, layout, "layout")
    if x.ndim != 3 or len(r.shape) != 3 or "float" not in x.dtype.name:
        raise ValueError("X and R must have rank 3, and X must hold floats")
    if clip is not None and not clip > 0:
        raise ValueError(f"clip is {clip}, and must be positive")
    sequences = widen(x).swapaxes(0, batch_first)
    (steps, batch, inputs), directions = sequences.shape, len(backward)
    size = r.shape[2] if hidden_size is None else hidden_size
    width, state_shape = kind.gates * size, (batch, directions, size) if layout else (directions, batch, size)
    _check_shapes(
        W=(w, (directions, width, inputs)),
        R=(r, (directions, width, size)),
        B=(bias, (directions, 2 * width)),
        P=(peepholes, (directions, 3 * size)),
        sequence_lens=(lengths, (batch,)),
        **{name: (state, state_shape) for name, state in zip(("initial_h", "initial_c"), initial)},
    )
    for given in (bias, peepholes, *initial):
        check_same_type(x if given is None else given, x)
    if lengths is None:
        lengths = np.full(batch, steps)
    elif lengths.dtype.kind != "i" or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be integers from 0 to {steps}")

    functions = _activations(
        xp, activation_names(kind, directions, activations), activation_alpha, activation_beta
    )
    each, wide = len(kind.activations), sequences.dtype
    bias = xp.zeros((directions, 2 * width), wide) if bias is None else widen(bias)
    y = xp.zeros((steps, directions, batch, size), wide)
    finals = [xp.zeros(state_shape, wide) if state is None else state.astype(wide) for state in initial]
    shortest, longest, ends = lengths.min(initial=steps), lengths.max(initial=0), xp.asarray(lengths)[:, None]
    for index in range(directions if y.size else 0):
        own = _Direction(
            partial(_biased, r, index, bias[index, width:]),
            functions[index * each : (index + 1) * each],
            (lambda gate: gate) if clip is None else lambda gate: xp.clip(gate, -clip, clip),
            None if peepholes is None else widen(peepholes[index]).reshape(3, size),
        )
        projected = _biased(w, index, bias[index, :width], sequences.reshape(steps * batch, inputs))
        states = tuple(final.swapaxes(0, batch_first)[index] for final in finals)
        for step in range(longest)[:: -1 if backward[index] else 1]:
            new = cell(own, projected[step * batch : (step + 1) * batch], *states)
            if step < shortest:
                y[step, index], states = new[0], new
            else:
                y[step, index] = xp.where(step < ends, new[0], 0)
                states = tuple(xp.where(step < ends, after, before) for after, before in zip(new, states))
        for final, state in zip(finals, states):
            final.swapaxes(0, batch_first)[index] = state
    return tuple(like(result, x) for result in (y.transpose(2, 0, 1, 3) if layout else y, *finals))


def _gates(sums: Array, count: int) -> Array:
    return sums.reshape(len(sums), count, -1).swapaxes(0, 1)


def _lstm_cell(input_forget: int, own: _Direction, from_input: Array, h: Array, c: Array) -> States:
    """`clip` bounds the gates and not the cell state, as in onnxruntime."""
    squash, propose, emit = own.activations
    entering, leaving, keeping, candidate = _gates(from_input + own.from_state(h), 4)
    if own.peepholes is not None:
        entering, keeping = entering + own.peepholes[0] * c, keeping + own.peepholes[2] * c
    entering = squash(own.clipped(entering))
    keeping = 1 - entering if input_forget else squash(own.clipped(keeping))
    c = keeping * c + entering * propose(own.clipped(candidate))
    if own.peepholes is not None:
        leaving = leaving + own.peepholes[1] * c
    return squash(own.clipped(leaving)) * emit(c), c


def _gru_cell(linear_before_reset: int, own: _Direction, from_input: Array, h: Array) -> States:
    squash, propose = own.activations
    first, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    kept, reset = _gates(squash(own.clipped(from_input[:, first] + own.from_state(h, first))), 2)
    from_state = reset * own.from_state(h, last) if linear_before_reset else own.from_state(reset * h, last)
    return ((1 - kept) * propose(own.clipped(from_input[:, last] + from_state)) + kept * h,)


def _rnn_cell(own: _Direction, from_input: Array, h: Array) -> States:
    return (own.activations[0](own.clipped(from_input + own.from_state(h))),)


def _layer_shape(
    size_axis: int, facts: Facts, x: Value, w: Value, r: Value, *others: Value | None, **attributes: Any
) -> list[TensorType]:
    directions = len(choose(GOES_BACKWARD, attributes["direction"], "direction"))
    first, second, _ = x.shape or (None, None, None)
    if (size := attributes["hidden_size"]) is None:
        size = r.shape[size_axis] if r.shape and r.rank == 3 else None
    if attributes.get("layout"):
        return [(x.dtype, [first, second, directions, size]), *[(x.dtype, [first, directions, size])] * 2]
    return [(x.dtype, [first, directions, second, size]), *[(x.dtype, [directions, second, size])] * 2]


@operator("LSTM", since=7, shape=partial(_layer_shape, 2), host=(4,))
def lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: np.ndarray | None = None,
    h: Array = None,
    c: Array = None,
    peepholes: Array = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    inputs = x, _float_matrices(xp, w, x), _float_matrices(xp, r, x), bias, lengths, (h, c), peepholes
    options = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _run_layer(xp, LSTM, partial(_lstm_cell, input_forget), *inputs, *options)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT, shape=partial(_layer_shape, 1), host=(4,))
def quantized_lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: np.ndarray | None = None,
    h: Array = None,
    c: Array = None,
    peepholes: Array = None,
    w_scale: Array = None,
    w_zero: Array = None,
    r_scale: Array = None,
    r_zero: Array = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """W and R are [directions, depth, columns]. X is quantized as a whole, and each step's states together."""
    matrices = _byte_matrices(xp, "W", w, w_scale, w_zero), _byte_matrices(xp, "R", r, r_scale, r_zero)
    inputs = x, *matrices, bias, lengths, (h, c), peepholes
    options = activation_alpha, activation_beta, activations, clip, direction, hidden_size, 0
    return _run_layer(xp, LSTM, partial(_lstm_cell, input_forget), *inputs, *options)


@operator("GRU", since=7, shape=partial(_layer_shape, 2), host=(4,))
def gru(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: np.ndarray | None = None,
    h: Array = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    inputs = x, _float_matrices(xp, w, x), _float_matrices(xp, r, x), bias, lengths, (h,), None
    options = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _run_layer(xp, GRU, partial(_gru_cell, linear_before_reset), *inputs, *options)


@operator("RNN", since=7, shape=partial(_layer_shape, 2), host=(4,))
def rnn(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: np.ndarray | None = None,
    h: Array = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Array, ...]:
    inputs = x, _float_matrices(xp, w, x), _float_matrices(xp, r, x), bias, lengths, (h,), None
    options = activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout
    return _run_layer(xp, RNN, _rnn_cell, *inputs, *options)
