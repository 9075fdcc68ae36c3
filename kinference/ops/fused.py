"""What the optimizer's fused operators mean. Devices run them faster, and are tested against these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from kinference.execution.memo import Memo
from kinference.execution.registry import TensorType, definition_of, operator
from kinference.graph import FUSED, Dim, Facts, Node, Size, Value, divide_exactly
from kinference.ops.activations import softmax
from kinference.ops.shapes import broadcast_shape

Array: TypeAlias = Any

# Each instruction names an operation and its operands, by position among the inputs and then the results
# of the instructions before it. The last result is the output.
ElementProgram: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]

_OWN_OPERATIONS = ("GeluTanh", "Silu", "RoundToHalf", "Leak")
UNARY_OPERATIONS = (
    "Neg",
    "Abs",
    "Relu",
    "Sqrt",
    "Reciprocal",
    "Exp",
    "Tanh",
    "Sigmoid",
    "Erf",
    "Gelu",
    "HardSwish",
    "GeluTanh",
    "Silu",
    "RoundToHalf",
)
BINARY_OPERATIONS = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Leak")

# Which keys a query may see: all, those up to its own index, or likewise with the last query at the last key.
Causal: TypeAlias = Literal["no", "start", "end"]

# Which rows of attention weights become zeros: none, those masked everywhere by -inf, or any that is NaN.
MaskedRows: TypeAlias = Literal["nan", "zero", "nan_to_zero"]

# A mask this low swallows any sane score, so it may stand for selecting as well as adding.
REPLACING_MASK = np.float32(-1e30)

NEWEST_OPSET = 23  # the version of the standard operators that the optimizer writes


def _like_first(facts: Facts, x: Value, *others: Value | None, **attributes: Any) -> TensorType:
    return x.dtype, x.shape


@operator("GeluTanh", domain=FUSED, shape=_like_first)
def gelu_tanh(xp: Any, x: Array) -> Array:
    return _operation("Gelu")(xp, x, approximate="tanh")


@operator("Silu", domain=FUSED, shape=_like_first)
def silu(xp: Any, x: Array) -> Array:
    return x * _operation("Sigmoid")(xp, x)


@operator("RoundToHalf", domain=FUSED, shape=_like_first)
def round_to_half(xp: Any, x: Array) -> Array:
    return x.astype(np.float16).astype(x.dtype)


@operator("Leak", domain=FUSED, shape=broadcast_shape)
def leak(xp: Any, x: Array, slope: Array) -> Array:
    """PRelu, with both operands broadcasting."""
    return xp.where(x < 0, x * slope, x)


def _operation(op: str) -> Callable[..., Array]:
    domain = FUSED if op in _OWN_OPERATIONS else ""
    node = Node(op, [], [], domain=domain, opset=NEWEST_OPSET)
    definition = definition_of(node)
    return partial(definition.function, **definition.keywords(node))


def _elementwise_type(facts: Facts, *inputs: Value, program: ElementProgram) -> TensorType:
    return inputs[0].dtype, facts.broadcast(*(value.shape for value in inputs))


@operator("Elementwise", domain=FUSED, shape=_elementwise_type)
def elementwise(xp: Any, *inputs: Array, program: ElementProgram) -> Array:
    values = list(inputs)
    for op, operands in program:
        values.append(xp.asarray(_operation(op)(xp, *(values[operand] for operand in operands))))
    return values[-1]


def _linear_type(
    facts: Facts, x: Value, bias: Value | None, *rest: Value, weights: int, epilogue: ElementProgram
) -> TensorType:
    columns = sum(weight.shape[1] for weight in rest[:weights] if weight.shape)
    shape = None if x.shape is None else (*x.shape[:-1], columns)
    return x.dtype, facts.broadcast(shape, *(value.shape for value in rest[weights:]))


@operator("Linear", domain=FUSED, shape=_linear_type)
def linear(
    xp: Any, x: Array, bias: Array | None = None, *rest: Array, weights: int = 1, epilogue: ElementProgram = ()
) -> Array:
    """x times `weights` constant matrices side by side, plus a bias vector.

    The product is input 0 of the epilogue, and the inputs after the matrices are its others.
    """
    product = xp.concatenate([xp.matmul(x, weight) for weight in rest[:weights]], axis=-1)
    if bias is not None:
        product += bias
    return elementwise(xp, product, *rest[weights:], program=epilogue)


@operator("Norm", domain=FUSED, shape=_like_first)
def normalize(
    xp: Any, x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float, centered: bool
) -> Array:
    """Layer norm over the last axis, or RMS norm if not `centered`."""
    count = x.shape[-1]
    if centered:
        x = x - x.sum(axis=-1, keepdims=True) / count
    y = x / xp.sqrt((x * x).sum(axis=-1, keepdims=True) / count + epsilon)
    if scale is not None:
        y = y * scale
    return y if bias is None else y + bias


def split_heads(x: Array, heads: int) -> Array:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * size)


@operator("Rotary", domain=FUSED, shape=_like_first)
def rotate(xp: Any, x: Array, cos: Array, sin: Array, *, heads: int) -> Array:
    """Rotary embedding of [batch, tokens, heads * size], by angles of [batch or 1, 1, tokens or 1, size].

    Each element of a head's first half turns with the like one of its second.
    """
    by_head = split_heads(x, heads)
    low, high = xp.split(by_head, 2, axis=-1)
    return merge_heads(by_head * cos + xp.concatenate([-high, low], axis=-1) * sin)


def attention_weights(xp: Any, scores: Array, masked_rows: MaskedRows) -> Array:
    """The softmax of scores that already include their mask."""
    weights = softmax(xp, scores, axis=-1)
    if masked_rows == "zero":
        return xp.where((scores == -np.inf).all(axis=-1, keepdims=True), weights.dtype.type(0), weights)
    if masked_rows == "nan_to_zero":
        return xp.where(xp.isnan(weights), weights.dtype.type(0), weights)
    return weights


def _attention_type(
    facts: Facts,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    split: tuple[int, int, int],
    groups: int,
    merge: bool,
    **attributes: Any,
) -> TensorType:
    shapes: list[tuple[Dim, ...]] = []
    for value, heads, repeats in zip((q, k, v), split, (1, groups, groups)):
        if value.shape is None:
            return q.dtype, (None,) * (3 if merge else 4)
        if heads:
            batch, tokens, width = value.shape
            shapes.append((batch, heads * repeats, tokens, divide_exactly(width, heads) or facts.fresh()))
        else:
            batch, count, tokens, size = value.shape
            shapes.append((batch, count * repeats, tokens, size))
    masks = [] if mask is None else [None if mask.shape is None else mask.shape[:-1]]
    rows = facts.broadcast(shapes[0][:3], (*shapes[1][:2], 1), (*shapes[2][:2], 1), *masks)
    if rows is None:
        return q.dtype, None
    batch, count, tokens = rows
    return q.dtype, (batch, tokens, count * shapes[2][3]) if merge else (*rows, shapes[2][3])


@operator("Attention", domain=FUSED, shape=_attention_type)
def attend(
    xp: Any,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float,
    causal: Causal = "no",
    masked_rows: MaskedRows = "nan",
    split: tuple[int, int, int] = (0, 0, 0),
    groups: int = 1,
    merge: bool = False,
) -> Array:
    """softmax(q k' * scale + mask) v on [batch, heads, tokens, size], with NumPy's broadcasting.

    An operand with a head count in `split` comes as [batch, tokens, heads * size], and so does the result
    if `merge`. Each head of k and v serves `groups` neighbouring heads of q.
    """
    q, k, v = (split_heads(x, heads) if heads else x for x, heads in zip((q, k, v), split))
    if groups > 1:
        k, v = xp.repeat(k, groups, axis=1), xp.repeat(v, groups, axis=1)
    scores = xp.matmul(q, k.swapaxes(-1, -2)) * q.dtype.type(scale)
    if mask is not None:
        scores = xp.where(mask <= REPLACING_MASK, mask, scores + mask)
    if causal != "no":
        queries, keys = scores.shape[-2:]
        visible = xp.tri(queries, keys, keys - queries if causal == "end" else 0, dtype=bool)
        scores = xp.where(visible, scores, scores.dtype.type(-np.inf))
    result = xp.matmul(attention_weights(xp, scores, masked_rows), v)
    return merge_heads(result) if merge else result


def _sizes_type(
    facts: Facts, feed: Value, *, elements: tuple[Dim, ...], shape: tuple[int, ...], dtype: np.dtype
) -> TensorType:
    return dtype, shape


@operator("Sizes", domain=FUSED, shape=_sizes_type, host=(0,))
def sizes(
    xp: Any, feed: tuple[int, ...], *, elements: tuple[Dim, ...], shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """A small host tensor of polynomials in the sizes of the feed."""
    numbers = [dim.evaluate(feed) if isinstance(dim, Size) else dim for dim in elements]
    return np.array(numbers, dtype).reshape(shape)


@operator("Memoized", domain=FUSED, host=(0,))
def memoized(xp: Any, feed: tuple[int, ...], *, body: Callable[[], list[Array]], memo: Memo) -> tuple[Array, ...]:
    """The outputs of a subgraph that depends only on the sizes of the feed."""
    return memo.get(feed, body)
