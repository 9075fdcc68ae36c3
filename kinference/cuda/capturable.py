"""Which programs launch the same kernels whenever their inputs have the same shapes and settings."""

from __future__ import annotations

import numpy as np

from kinference.cuda.placement import Place, Placed, place_nodes
from kinference.execution import Program
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Node
from kinference.optimize.inference import is_built_in

# The portable operators that neither wait for the GPU nor upload anything. A capture could miss an upload, and
# would then replay it from memory that has been reused, so an operator has to be listed to be captured.
_QUIET_FAMILIES = {"activations", "elementwise", "fused", "reshaping"}
_QUIET_OPERATORS = {"Concat", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Cast", "CastLike"}
_QUIET_OPERATORS |= {"ArgMax", "ArgMin", "CumSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceL2"}
_QUIET_OPERATORS |= {"Erf", "LayerNormalization", "RMSNormalization", "Range", "Trilu", "ConstantOfShape"}
_QUIET_OPERATORS |= {"IndexMask", "MaskLength", "WindowMask"}
_QUIET_OPERATORS |= {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "BatchNormalization"}
# CuPy's own products refuse to be captured, and serve all types but float32.
_MULTIPLYING = {"Linear", "Conv", "Convolution", "Gemm"}
_MOST_JOINED = 8  # CuPy uploads a table of addresses to join more arrays


def is_capturable(program: Program) -> bool:
    """False if the host reads fed data beyond settings, or a step may wait for the GPU or is random."""
    return _repeats(program, place_nodes(program.graph))


def _repeats(program: Program, placed: dict[Node, Placed]) -> bool:
    operators = dict(zip(program.graph.nodes, program.operators))
    for step in program.steps:
        node = step.node
        (place, sizes), definition = placed[node], definition_of(node)
        if not (definition.deterministic and is_built_in(definition)):
            return False
        if place in (Place.SHAPE, Place.MEMO) or (place is Place.HOST and sizes.issuperset(node.outputs)):
            continue
        if place is not Place.DEVICE and node.op not in ("Identity", "If"):
            return False
        for position, value in enumerate(node.inputs):
            if position in definition.host and value and value.constant is None and value not in sizes:
                return False
        if node.op == "If":
            if not all(_repeats(body, placed) for body in operators[node].bodies.values()):
                return False
        elif operators[node].kernel == "portable" and not _is_quiet(node):
            return False
    return True


def _is_quiet(node: Node) -> bool:
    if node.op in _MULTIPLYING or (node.domain, node.op) == (FUSED, "Attention"):
        return node.outputs[0].dtype == np.float32
    if node.op == "Concat" and len(node.inputs) > _MOST_JOINED:
        return False
    family = definition_of(node).function.__module__.rpartition(".")[2]
    return family in _QUIET_FAMILIES or node.op in _QUIET_OPERATORS
