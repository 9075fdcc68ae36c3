"""Whole models, run node by node on the portable operators."""

import numpy as np

import kinference.ops  # noqa: F401
from kinference.execution import OperatorFactory, Program
from kinference.execution.registry import definition_of
from kinference.loading import read_model


def predict(model, feed):
    graph = read_model(model).graph()
    for node in graph.walk():
        definition_of(node).check(node)
    with np.errstate(all="ignore"):
        return Program(graph, OperatorFactory()).run([feed[value.name] for value in graph.inputs])
