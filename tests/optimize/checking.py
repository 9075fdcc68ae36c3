"""Comparing the optimized model with the graph as written."""

import numpy as np
import pytest
from optimize.building import Builder

import kinference as ki

TOLERANCE = 1e-5  # of an element, or of the output's largest finite one


def steps(model, depth=None):
    """The plan's steps, each as `Op` or `Op(detail)`."""
    chosen = [step for step in model.plan() if depth in (None, step.depth)]
    return [f"{step.op}({step.detail})" if step.detail else step.op for step in chosen]


def assert_same(actual, expected, exact=False):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind != "f":
            assert found.tobytes() == wanted.tobytes(), f"{name}: {found} is not {wanted}"
        elif exact:
            np.testing.assert_array_equal(found, wanted, err_msg=name)
        else:
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted, TOLERANCE, TOLERANCE * largest, err_msg=name)


class Checked:
    """A model on both devices, which agree on the builder's default feed and on each that `run` is given."""

    def __init__(self, builder, outputs, exact=False, types=None):
        self.builder, self.exact = builder, exact
        source = builder.model(outputs, types).SerializeToString()
        self.model, self.reference = ki.load(source), ki.load(source, device="numpy")
        self.steps = steps(self.model)
        self.ops = [step.op for step in self.model.plan()]
        self.results = self.run()

    def run(self, feed=None, **sizes):
        feed = self.builder.feed(**sizes) | (feed or {})
        actual = self.model.predict(feed)
        assert_same(actual, self.reference.predict(feed), self.exact)
        return list(actual.values())


def checked(build, exact=False, **options):
    builder = Builder(**options)
    return Checked(builder, build(builder), exact)


def cases(table):
    """Parametrize a test by a dict from names to `(build, expected)`."""
    return pytest.mark.parametrize(("build", "expected"), table.values(), ids=table)
