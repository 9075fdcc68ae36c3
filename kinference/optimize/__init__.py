"""Passes that hold on every device: a graph in, a smaller one of fused operators out."""

from collections.abc import Sequence

from kinference.graph import Facts, Graph, Value
from kinference.graph.signature import ValueInfo
from kinference.optimize import (
    activations,
    attention,
    canonical,
    channel_norms,
    convolution,
    heads,
    labels,
    linear,
    log_softmax,
    lowering,
    norms,
    quantized,
    quantized_convolution,
    quantized_layers,
    rotary,
)
from kinference.optimize.chains import fuse_chains
from kinference.optimize.exactness import hides_a_target_type
from kinference.optimize.half import widen_halves
from kinference.optimize.hoisting import memoize_size_subgraphs
from kinference.optimize.inference import infer_element_types
from kinference.optimize.rewriter import Context, rewrite
from kinference.optimize.siblings import merge_sibling_linears

# The first round sees the export as it is, shape arithmetic and all. The second sees what is left of it,
# and so can tell whether a costly value has just one reader.
_FIRST_RULES = [
    *canonical.RULES,
    *lowering.RULES,
    *quantized.RULES,
    *quantized_convolution.RULES,
    *quantized_layers.RULES,
    *channel_norms.RULES,
    *norms.RULES,
    *activations.RULES,
    *log_softmax.RULES,
    *linear.MAKING_RULES,
    *convolution.MAKING_RULES,
]
_SECOND_RULES = [
    *canonical.RULES,
    *linear.GROWING_RULES,
    *convolution.GROWING_RULES,
    *rotary.RULES,
    *heads.RULES,
    *attention.RULES,
    *labels.RULES,
]


def optimize(graph: Graph, facts: Facts, feed_sizes: Value, outputs: Sequence[ValueInfo]) -> None:
    """Rewrite the graph in place. Its inputs' shapes are in terms of the sizes that `feed_sizes` will hold."""
    if any(map(hides_a_target_type, graph.walk())):
        infer_element_types(graph)
    context = Context(facts, feed_sizes, widened=widen_halves(graph, outputs))
    rewrite(graph, context, _FIRST_RULES)
    rewrite(graph, context, _SECOND_RULES)
    fuse_chains(graph)
    merge_sibling_linears(graph)
    memoize_size_subgraphs(graph, feed_sizes)
