"""The engines that run an optimized graph."""

import pytest

import kinference as ki


class OptimizingEngine(ki.NumpyEngine):
    """The optimized graph on portable operators, which tells a wrong rule from a wrong kernel."""

    optimizes = True


def optimized(source):
    return OptimizingEngine().load_model(source)


each_engine = pytest.mark.parametrize("load", [optimized, ki.load], ids=["portable", "cpu"])
