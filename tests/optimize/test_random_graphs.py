"""On random graphs, the optimized model gives what the graph as written gives."""

import pytest
from optimize.checking import Checked
from optimize.growing import attention_graph, float_graph, movement_graph

SEEDS = range(100)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("depth", [0, 2], ids=["flat", "subgraphs"])
def test_arithmetic(depth, seed):
    result = Checked(*float_graph(seed, depth))
    result.run(b=1, n=1)
    result.run(b=3, n=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_movement_and_shape_arithmetic(seed):
    result = Checked(*movement_graph(seed), exact=True)
    for b, n, m in [(1, 1, 1), (0, 2, 1), (4, 0, 0), (3, 1, 7)]:
        result.run(b=b, n=n, m=m)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    result = Checked(*attention_graph(seed))
    assert result.ops.count("Attention") == 1
    assert not {"MatMul", "Softmax", "Expand"} & {*result.ops}
    result.run(b=1, n=1, m=1)
    result.run(b=1, n=37, m=70)
