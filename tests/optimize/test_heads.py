"""What decoders do to their heads: rotary embedding, folding them into the batch, and joining an empty past."""

import numpy as np
from optimize.checking import cases, checked

SWAP = [0, 2, 1, 3]
END = 2**62


def heads(g, tokens="n"):
    return g.input("b", tokens, 16).Reshape([0, 0, 2, 8]).Transpose(perm=SWAP)


def rotary(g, angles=(1, 1, "n", 8), low=(0, 4, 1), high=(4, END, 1), turn=lambda low, high: (high.Neg(), low)):
    x = heads(g)
    halves = (x.Slice([start], [end], [-1], [step]) for start, end, step in (low, high))
    return x * g.input(*angles) + g.node("Concat", *turn(*halves), axis=-1) * g.input(*angles)


def rotary_of_another(g):
    x, y = heads(g), heads(g)
    turned = g.node("Concat", y.Slice([4], [END], [3]).Neg(), y.Slice([0], [4], [3]), axis=3)
    return x * g.input(1, 1, "n", 8) + turned * g.input(1, 1, "n", 8)


@cases({
    "shared angles": (rotary, True),
    "angles for each sequence": (lambda g: rotary(g, ("b", 1, "n", 8)), True),
    "one position": (lambda g: rotary(g, (1, 1, 1, 8)), True),
    "angles for each head": (lambda g: rotary(g, (1, 2, "n", 8)), False),
    "one angle": (lambda g: rotary(g, (1, 1, "n", 1)), False),
    "the other way round": (lambda g: rotary(g, turn=lambda low, high: (low.Neg(), high)), False),
    "the other sign": (lambda g: rotary(g, turn=lambda low, high: (high, low.Neg())), False),
    "unequal halves": (lambda g: rotary(g, low=(0, 3, 1), high=(3, END, 1)), False),
    "every other element": (lambda g: rotary(g, low=(0, END, 2)), False),
    "a half backwards": (lambda g: rotary(g, high=(4, 0, -1)), False),
    "halves of another value": (rotary_of_another, False),
})  # fmt: skip
def test_rotary(build, expected):
    assert ("Rotary" in checked(build).ops) == expected


def folded_attention(g, bias=lambda scores: scores, axis=-1, also_weights=False):
    q, k, v = heads(g), heads(g, "m"), heads(g, "m")
    batch, queries, keys = q.size(0), q.size(2), k.size(2)

    def shaped(x, *sizes):
        return x.Reshape(g.node("Concat", *sizes, axis=0))

    q, k, v = (shaped(x, batch * 2, [-1], [8]) for x in (q, k, v))
    scores = shaped(bias(q @ k.Transpose(perm=[0, 2, 1])), batch, [2], queries, keys) + g.input("b", 1, "n", "m")
    weights = shaped(scores, batch * 2, queries, keys).Softmax(axis=axis)
    result = shaped(weights @ v, batch, [2], queries, [8]).Transpose(perm=SWAP).Reshape([0, 0, 16])
    return [result, weights] if also_weights else result


def with_slopes(g):
    return folded_attention(g, lambda scores: g.input("b", 2, "m").Flatten(axis=2).Unsqueeze([1]) + scores * 0.3)


@cases({
    "masked": (folded_attention, True),
    "scaled, with a bias for each head": (with_slopes, True),
    "a softmax along the queries": (lambda g: folded_attention(g, axis=1), False),
    "a softmax along the heads": (lambda g: folded_attention(g, axis=0), False),
    "weights that are read": (lambda g: folded_attention(g, also_weights=True), False),
})  # fmt: skip
def test_heads_folded_into_the_batch(build, expected):
    model = checked(build)
    assert ("Attention" in model.ops, "MatMul" in model.ops) == (expected, not expected)
    model.run(b=3, n=1, m=7)


def joined(g, *pasts):
    return g.node("Concat", *pasts, g.input(1, "n", 4), axis=1).Neg()


@cases({
    "an empty constant": (lambda g: joined(g, np.zeros((1, 0, 4), np.float32)), False),
    "two": (lambda g: joined(g, *np.zeros((2, 1, 0, 4), np.float32)), False),
    "a constant": (lambda g: joined(g, g.weight(1, 1, 4)), True),
    "an input that may be empty": (lambda g: joined(g, g.input(1, "m", 4)), True),
})  # fmt: skip
def test_joining_a_past(build, expected):
    model = checked(build, exact=True)
    assert ("Concat" in model.ops) == expected
    model.run(n=0, m=0)
