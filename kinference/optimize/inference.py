"""Giving values their types and shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.errors import UnsupportedError
from kinference.execution.registry import Definition, TensorType, definition_of
from kinference.graph import Dim, Facts, Graph, Node, Size
from kinference.optimize.symbolic import MOST_TERMS


def is_built_in(definition: Definition) -> bool:
    """False for an operator that a user registered."""
    return getattr(definition.function, "__module__", "").startswith("kinference.")


def infer(facts: Facts, node: Node, definition: Definition, keywords: dict[str, Any]) -> None:
    """Fill in what is not yet known about the node's outputs."""
    if all(value.shape is not None for value in node.outputs):
        return
    for value, (dtype, shape) in zip(node.outputs, _types(facts, node, definition, keywords)):
        if value.dtype is None:
            value.dtype = dtype
        if value.shape is None and shape is not None:
            value.shape = tuple([facts.fresh() if dim is None or _is_unwieldy(dim) else dim for dim in shape])


def _is_unwieldy(dim: Dim) -> bool:
    """A long chain of Concats would otherwise add a term at every node, and load in quadratic time."""
    return isinstance(dim, Size) and len(dim.terms) > MOST_TERMS


def infer_element_types(graph: Graph) -> None:
    """Fill in the element types alone, for what must be decided before the first sweep."""
    facts = Facts(may_assume=False)
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            enter_subgraph(node, subgraph)
            infer_element_types(subgraph)
        definition = definition_of(node)
        for value, (dtype, _) in zip(node.outputs, _types(facts, node, definition, definition.keywords(node))):
            if value.dtype is None:
                value.dtype = dtype


def _types(facts: Facts, node: Node, definition: Definition, keywords: dict[str, Any]) -> list[TensorType]:
    if definition.shape is None:
        return [] if node.domain else _control_flow_types(node)
    try:
        types = definition.shape(facts, *node.inputs, **keywords)
    except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError, UnsupportedError):
        return []  # the node cannot succeed; if it ever runs, it says why
    return types if isinstance(types, list) else [types]


def _control_flow_types(node: Node) -> list[TensorType]:
    types: list[TensorType] = []
    subgraphs = node.subgraphs()
    if node.op == "If" and len(subgraphs) == 2:
        for one, other in zip(subgraphs[0].outputs, subgraphs[1].outputs):
            shape = None
            if one.shape is not None and other.shape is not None and one.rank == other.rank:
                shape = [a if a == b else None for a, b in zip(one.shape, other.shape)]
            types.append((one.dtype if one.dtype == other.dtype else None, shape))
    elif node.op == "Loop" and subgraphs:
        # Sizes inside the body may change from trip to trip, so none leaves it.
        types = [(value.dtype, None) for value in subgraphs[0].outputs[1:]]
    return types


def enter_subgraph(node: Node, subgraph: Graph) -> None:
    """Give a subgraph's inputs the types that its node will pass."""
    if node.op == "Loop" and not node.domain and len(subgraph.inputs) >= 2:
        subgraph.inputs[0].dtype = np.dtype(np.int64)
        for inner, initial in zip(subgraph.inputs[2:], node.inputs[2:]):
            if initial is not None and initial.dtype is not None:
                inner.dtype = initial.dtype
