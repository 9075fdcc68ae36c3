"""What the exports of real architectures are reduced to, and graphs of unusual size."""

import sys
from collections import Counter
from pathlib import Path

import pytest
from optimize.building import Builder
from optimize.checking import Checked, steps

import kinference as ki

FIXTURES = Path(__file__).parents[1] / "fixtures"
LAYERS = 2
BERT_LAYER = [
    "Linear(bias)",
    "Attention(mask)",
    "Linear(bias, Add)",
    "Norm(layer)",
    "Linear(bias, Gelu)",
    "Linear(bias, Add)",
    "Norm(layer)",
]


@pytest.mark.parametrize("name", ["bert", "bert-dynamo", "bert-contrib"])
def test_every_export_of_bert_gets_the_same_layers(name):
    plan = steps(ki.load(FIXTURES / name), depth=0)
    heavy = [step for step in plan if step.startswith(("Linear", "Attention", "Norm"))]
    assert heavy[: 1 + LAYERS * len(BERT_LAYER)] == ["Norm(layer)", *BERT_LAYER * LAYERS]
    first = plan.index("Attention(mask)")
    assert plan[first : first + 14] == [*BERT_LAYER[1:], "Linear(bias)", "Split", *BERT_LAYER[1:]]


@pytest.mark.parametrize("name", ["minilm", "bert-ner", "gpt2", "gpt2-no-past", "gpt2-merged", "smollm2"])
def test_attention_and_norms_fuse_in_every_layer(name):
    counts = Counter(step.op for step in ki.load(FIXTURES / name).plan())
    copies = 1 + counts["If"]
    assert (counts["Attention"], counts["Norm"]) == (copies * LAYERS, copies * (2 * LAYERS + 1))
    assert not counts.keys() & {"Softmax", "ReduceMean", "Gemm"}


LINKS = {
    "elementwise": lambda x: x.Neg(),
    "identities": lambda x: x.Identity(),
    "transposes": lambda x: x.Transpose(),
    "reshapes": lambda x: x.Reshape([-1, 1]),
    "scales": lambda x: x * -1.0,
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_chain_may_be_deeper_than_the_recursion_limit(link):
    g = Builder()
    x = g.input("n", 1)
    for _ in range(2 * sys.getrecursionlimit()):
        x = link(x)
    assert "Attention" in Checked(g, (x @ g.input(1, 3)).Softmax() @ g.input(3, 2)).ops
