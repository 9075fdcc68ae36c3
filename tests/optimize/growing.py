"""Seeded random graphs that are valid by construction."""

import numpy as np
from optimize.building import Builder

UNARY = ["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Erf", "Gelu", "Cos", "Identity", "Softsign"]
BINARY = ["Add", "Sub", "Mul", "Min", "Max"]


def pick(g, options):
    return options[g.random.integers(len(options))]


def chance(g, probability=0.5):
    return g.random.random() < probability


def broadcastable(g, shape):
    """A shape that broadcasts to this one."""
    return [1 if chance(g, 0.3) else dim for dim in shape[g.random.integers(len(shape) + 1) :]]


def operand(g, shape):
    """An input or a constant that broadcasts to this shape."""
    shape = broadcastable(g, shape)
    if chance(g):
        return g.input(*shape, ranked=chance(g, 0.9))
    return g.constant(g.weight(*(dim if isinstance(dim, int) else 1 for dim in shape)))


def floats(g, values, shape, count, depth=0):
    """More values that broadcast to `shape`, whose last size is a number. All stay of modest size."""
    values = list(values)
    for _ in range(count):
        x, other = pick(g, values[-3:]), pick(g, values) if chance(g) else operand(g, shape)
        kind = g.random.integers(9 if depth else 7)
        if kind < 2:
            y = g.node(pick(g, UNARY), x)
        elif kind < 5:
            y = g.node(pick(g, BINARY), *((x, other) if chance(g) else (other, x)))
        elif kind == 5:
            y = x / (other.Abs() + 1.0) if chance(g) else x * x.Sigmoid()
        elif kind == 6:
            y = _row_operation(g, x + values[0], shape[-1])
        else:
            y = _control_flow(g, values, shape, depth - 1)
        values.append(y)
    return values


def _row_operation(g, x, width):
    if chance(g, 0.3):
        y = x / ((x * x).ReduceMean([-1]) + 0.5).Sqrt() * g.weight(width)
    else:
        y = x @ (g.weight(width, width) / width)
    return y + g.weight(width) if chance(g) else y


def _control_flow(g, values, shape, depth):
    def body(*carried):
        return floats(g, [*values, *carried], shape, g.random.integers(4), depth)[-1]

    if chance(g):
        return g.branch(g.input(dtype=bool) if chance(g, 0.7) else bool(chance(g)), body, body)
    return g.loop(int(g.random.integers(3)), values[-1], lambda counter, carried: body(carried).Tanh())[0]


def float_graph(seed, depth):
    g = Builder(seed)
    shape = [pick(g, [1, 3, "b", "n"]) for _ in range(g.random.integers(4))] + [pick(g, [1, 4, 17])]
    values = floats(g, [g.input(*shape)], shape, g.random.integers(2, 24 - 6 * depth), depth)
    # A result that cancels to rounding error has no digits to compare, so each is offset.
    return g, [value + 3.0 for value in dict.fromkeys([values[-1], pick(g, values), pick(g, values)])]


def size_expression(g, tensors, depth=2):
    """An integer vector of one element, computed from shapes."""
    if depth == 0 or chance(g, 0.3):
        tensor, rank = pick(g, tensors)
        return tensor.size(int(g.random.integers(-rank, rank)))
    a = size_expression(g, tensors, depth - 1)
    b = size_expression(g, tensors, depth - 1) if chance(g) else g.constant([int(g.random.integers(-2, 4))])
    kind = g.random.integers(10)
    if kind < 7:
        return g.node(pick(g, ["Add", "Sub", "Sub", "Mul", "Div", "Min", "Max"]), a, b)
    if kind == 7:
        return g.node(pick(g, ["Equal", "Less", "Greater"]), a, b).Where(a, b + 1)
    return a.to(np.int32).Neg().to(np.int64) if kind == 8 else a.Concat(b, axis=0).Gather(1).Unsqueeze([0])


def _moved(g, x, rank, tensors):
    """A tensor made by moving x's elements, and its rank. It is valid whatever the sizes."""
    axis = int(g.random.integers(rank))
    kind = g.random.integers(11)

    def bound():
        return size_expression(g, tensors, 1) if chance(g) else [pick(g, [0, 1, -1, 2, -3, 2**31 - 1, 2**63 - 1])]

    def count():
        return size_expression(g, tensors, 1).Max(0).Min(3)

    if kind < 2:
        return x.Transpose(perm=g.random.permutation(rank).tolist()), rank
    if kind == 2 and rank < 4:
        y = x.Unsqueeze([axis])
        return y.Expand(count().Concat([1] * (rank - axis), axis=0)) if chance(g) else y, rank + 1
    if kind == 3:
        return x.Flatten(axis=axis), 2
    if kind == 4:
        sizes = [x.size(int(each)) for each in g.random.permutation(rank)]
        return x.Reshape(g.node("Concat", *sizes, axis=0), allowzero=1), rank
    if kind == 5:
        return x.Reshape([-1]).Reshape(x.Shape(), allowzero=1) if chance(g) else x.Identity(), rank
    if kind == 6:
        return x.Concat(x.Slice(bound(), bound(), [axis]), axis=axis), rank
    if kind == 7:
        ramp = g.node("Range", pick(g, [0, 2]), x.size(axis).Squeeze(), pick(g, [1, 2]))
        return x.Gather(ramp, axis=axis), rank
    if kind == 8:
        return x.Pad(count().Concat([1], axis=0), None, [axis]), rank
    return x.Slice(bound(), bound(), [axis], [pick(g, [1, 1, 1, 2, -1])]), rank


def movement_graph(seed):
    g = Builder(seed)
    shapes = [[pick(g, [1, 2, 4, "b", "n", "m"]) for _ in range(g.random.integers(1, 4))] for _ in range(2)]
    tensors = [(g.input(*shape), len(shape)) for shape in shapes]
    for _ in range(g.random.integers(1, 8)):
        tensors.append(_moved(g, *pick(g, tensors[-2:]), tensors))
    last = tensors[-1][0]
    return g, [last, last.Shape(), tensors[-2][0].Shape(), size_expression(g, tensors, 3)]


def attention_graph(seed):
    g = Builder(seed)
    shared, groups, size = pick(g, [1, 2]), pick(g, [1, 1, 3]), pick(g, [1, 4, 20])
    heads, keys = shared * groups, pick(g, ["n", "m"])
    x = g.input("b", "n", 6)
    memory = x if keys == "n" else g.input("b", keys, 6)

    def scaled(value):
        return pick(g, [lambda: value, lambda: value * 0.6, lambda: value / [2.0]])()

    def by_head(source, count, repeats):
        y = source @ (g.weight(6, count * size) / 3)
        y = y + g.weight(count * size) if chance(g) else y
        target = [0, 0, count, size] if chance(g) else source.Shape(end=2).Concat([count, size], axis=0)
        y = y.Reshape(target).Transpose(perm=[0, 2, 1, 3])
        if repeats > 1:
            y = y.Unsqueeze([2]).Expand([1, 1, repeats, 1, 1]).Reshape([0, heads, -1, size])
        return y

    q, k, v = by_head(x, heads, 1), by_head(memory, shared, groups), by_head(memory, shared, groups)
    scores = scaled(scaled(q) @ scaled(scaled(k).Transpose(perm=[0, 1, 3, 2])))
    for _ in range(g.random.integers(4)):
        shape = broadcastable(g, ["b", heads, "n", keys])
        fill = pick(g, [-np.inf, float(np.finfo(np.float32).min)])
        if chance(g, 0.4):
            scores = scores + g.input(*shape)
        elif chance(g):
            scores = g.input(*shape, dtype=bool).Where(0.0, fill) + scores
        else:
            scores = g.input(*shape, dtype=bool).Where(scores, fill)
    weights = scores.Softmax()
    y = (weights.IsNaN().Where(0.0, weights) if chance(g) else weights) @ v
    return g, (y.Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, -1]) if chance(g) else y) + 1.0
