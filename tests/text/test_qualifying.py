"""Which graphs may run on packed tokens: a one-layer decoder, with one thing changed at a time."""

import numpy as np
import pytest
from optimize.building import Builder, Tensor

import kinference as ki
from kinference.text.decoder import Move
from kinference.text.opening import open_ragged

TOKENS, WIDTH = 20, 8
LOWEST = float(np.finfo(np.float32).min)


def distances(positions):
    """From each query back to each key."""
    return positions.Unsqueeze([1]) - positions


def causal(positions):
    return distances(positions).Less(0).Where(LOWEST, 0.0)


def decoder(change=lambda g, x, positions: x, mask=causal):
    g = Builder()
    g.inputs["input_ids"] = np.dtype(np.int64), ("b", "n"), True
    ids = Tensor(g, "input_ids")
    positions = g.node("Range", 0, ids.Shape().Gather(1), 1)
    x = change(g, g.constant(g.weight(TOKENS, WIDTH)).Gather(ids), positions)
    q, k, v = ((x @ g.weight(WIDTH, WIDTH)).Reshape([0, 0, 2, 4]).Transpose(perm=[0, 2, 1, 3]) for _ in range(3))
    mixed = (q @ k.Transpose(perm=[0, 1, 3, 2]) + mask(positions)).Softmax(axis=-1) @ v
    model = g.model(mixed.Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, WIDTH]) @ g.weight(WIDTH, TOKENS))
    model.graph.node[-1].output[0] = model.graph.output[0].name = "logits"
    return model


def column(positions):
    return positions.to(np.float32).Unsqueeze([1])


def assert_continues(model, counts):
    """Beside another sequence, so that a token's row is not its position."""
    ragged, plain = open_ragged(ki.CPUEngine(), model), ki.load(model, device="numpy")
    assert not isinstance(ragged, str), ragged
    (other, state), tokens = ragged.begin([None, None]), []
    for count in counts:
        new = np.random.default_rng(count).integers(TOKENS, size=count).tolist()
        tokens += new
        logits = ragged.step([Move(other, [0], [[1]]), Move(state, [0], [new])]).values[1]
        np.testing.assert_allclose(logits, plain.predict({"input_ids": [tokens]})["logits"][0, -1], atol=2e-5)
    return ragged, state


QUALIFYING = {
    "plain": {},
    "sinusoids": {"change": lambda g, x, at: x + (column(at) * g.weight(WIDTH)).Sin()},
    "a mean along the width": {"change": lambda g, x, at: x - x.ReduceMean([-1])},
    "the width reversed": {"change": lambda g, x, at: x.Slice([-1], [-WIDTH - 1], [2], [-1])},
    "a bias by distance": {"mask": lambda at: causal(at) - distances(at).to(np.float32) * 0.1},
    "a short window": {"mask": lambda at: distances(at).Greater(3).Where(-np.inf, causal(at))},
    "a window past the first table": {"mask": lambda at: distances(at).Greater(70).Where(LOWEST, causal(at))},
}


@pytest.mark.parametrize("options", QUALIFYING.values(), ids=QUALIFYING)
def test_graphs_that_qualify(options):
    assert_continues(decoder(**options), [3, 1, 20, 1, 70, 1])


MIXING = {
    "a running sum": lambda g, x, at: x.CumSum(1),
    "a mean along the tokens": lambda g, x, at: x - x.ReduceMean([1]),
    "a softmax along the tokens": lambda g, x, at: x.Softmax(axis=1),
    "the tokens reversed": lambda g, x, at: x.Slice([-1], [-(2**62)], [1], [-1]),
    "the tokens shifted": lambda g, x, at: x.Gather((at - 1).Max(0), axis=1),
    "the first token added": lambda g, x, at: x + x.Gather([0], axis=1),
    "a reshape across the tokens": lambda g, x, at: x.Reshape([0, WIDTH, -1]).Transpose(perm=[0, 2, 1]),
    "a scale by the length": lambda g, x, at: x / x.size(1).to(np.float32),
    "a branch on the tokens": lambda g, x, at: g.branch(x.ReduceSum(keepdims=0).Less(0.0), x.Neg, x.Relu),
    "positions from the end": lambda g, x, at: x + column(at.size(0) - at),
}


@pytest.mark.parametrize("change", MIXING.values(), ids=MIXING)
def test_tokens_that_meet_outside_attention_do_not_qualify(change):
    reason = open_ragged(ki.CPUEngine(), decoder(change))
    assert reason.endswith(("may mix tokens", "may do anything", "with the sequence's length"))


MASKS = {
    "none": (lambda at: distances(at).to(np.float32) * 0.0, "sees later tokens"),
    "one token ahead": (lambda at: distances(at).Less(-1).Where(LOWEST, 0.0), "sees later tokens"),
    "by the length": (lambda at: causal(at) + distances(at).to(np.float32) / at.size(0).to(np.float32), "length"),
}


@pytest.mark.parametrize(("mask", "reason"), MASKS.values(), ids=MASKS)
def test_masks_that_do_not_qualify(mask, reason):
    assert reason in open_ragged(ki.CPUEngine(), decoder(mask=mask))


def test_positions_that_are_rescaled_past_some_length_work_up_to_it():
    model = decoder(lambda g, x, at: x + (column(at) * at.size(0).Greater(100).Where(0.5, 1.0)).Sin())
    ragged, state = assert_continues(model, [90, 10])
    with pytest.raises(ki.UnsupportedError, match="changes with the sequence's length"):
        ragged.step([Move(state, [0], [[1]])])
