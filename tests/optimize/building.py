"""ONNX models written as expressions: `(x @ g.weight(4, 3) + 1.0).Relu()`."""

from functools import partial
from itertools import count

import numpy as np
from onnx import helper, numpy_helper

SIZES = {"b": 2, "n": 5, "m": 3}


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(op, reflected=False):
    return lambda a, b: a.builder.node(op, b, a) if reflected else a.builder.node(op, a, b)


class Tensor:
    """`x.Op(...)` adds that operator with x as its first input."""

    __array_ufunc__ = None

    def __init__(self, builder, name):
        self.builder, self.name = builder, name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.builder.node, op, self)

    def to(self, dtype):
        return self.Cast(to=element_type(dtype))

    def size(self, axis):
        """The size of an axis as a vector of one element."""
        return self.Shape().Gather([axis])

    __add__, __sub__, __mul__, __truediv__, __matmul__ = map(_operator, ["Add", "Sub", "Mul", "Div", "MatMul"])
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(op, True) for op in ["Add", "Sub", "Mul", "Div"])


class Builder:
    """Collects a graph. Python floats become constants of `dtype`, and Python ints become int64."""

    def __init__(self, seed=0, opset=23, dtype=np.float32):
        self.random = np.random.default_rng(seed)
        self.opset, self.dtype = opset, dtype
        self.inputs, self.given = {}, {}
        self._nodes, self._initializers = [], []
        self._names = (f"v{number}" for number in count())

    def weight(self, *shape, dtype=None):
        return np.asarray(self.random.uniform(-1, 1, shape), dtype or self.dtype)

    def input(self, *shape, dtype=None, ranked=True):
        """An input that is fed random numbers. A string names a size."""
        name = next(self._names)
        self.inputs[name] = np.dtype(dtype or self.dtype), shape, ranked
        return Tensor(self, name)

    def fed(self, data, shape=None, dtype=None):
        """An input that is fed this data."""
        array = self._array(data) if dtype is None else np.asarray(data, dtype)
        tensor = self.input(*(array.shape if shape is None else shape), dtype=array.dtype)
        self.given[tensor.name] = array
        return tensor

    def constant(self, data):
        name = next(self._names)
        self._initializers.append(numpy_helper.from_array(self._array(data), name))
        return Tensor(self, name)

    def _array(self, data):
        array = np.asarray(data)
        typed = isinstance(data, np.ndarray | np.generic)
        return array if typed or array.dtype.kind != "f" else array.astype(self.dtype)

    def _name(self, operand):
        return "" if operand is None else (operand if isinstance(operand, Tensor) else self.constant(operand)).name

    def node(self, op, *inputs, outputs=None, domain="", **attributes):
        results = [Tensor(self, next(self._names)) for _ in range(outputs or 1)]
        names = [result.name for result in results]
        self._nodes.append(helper.make_node(op, list(map(self._name, inputs)), names, domain=domain, **attributes))
        return results if outputs else results[0]

    def subgraph(self, body, inputs=0):
        """The graph that `body` builds from that many inputs."""
        outer, self._nodes = self._nodes, []
        arguments = [Tensor(self, next(self._names)) for _ in range(inputs)]
        results = [self.node("Identity", result) for result in listed(body(*arguments))]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, "body", _untyped(arguments), _untyped(results))

    def branch(self, condition, then, otherwise):
        return self.node("If", condition, then_branch=self.subgraph(then), else_branch=self.subgraph(otherwise))

    def loop(self, trips, initial, body):
        """`body(counter, carried)` gives the next carried value, then any scan outputs."""
        graph = self.subgraph(lambda counter, going, carried: [going, *listed(body(counter, carried))], 3)
        return self.node("Loop", trips, None, initial, body=graph, outputs=len(graph.output) - 1)

    def model(self, outputs, types=None):
        inputs = [
            helper.make_tensor_value_info(name, element_type(dtype), shape if ranked else None)
            for name, (dtype, shape, ranked) in self.inputs.items()
        ]
        infos = _untyped(listed(outputs))
        for info, dtype in zip(infos, types or ()):
            info.type.tensor_type.elem_type = element_type(dtype)
        graph = helper.make_graph(self._nodes, "test", inputs, infos, self._initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets)

    def feed(self, **sizes):
        def data(dtype, shape):
            values = self.random.uniform(-1, 1, [(SIZES | sizes).get(dim, dim) for dim in shape])
            return np.asarray(values > -0.5 if dtype.kind == "b" else values * 2, dtype)

        return {
            name: self.given[name] if name in self.given else data(dtype, shape)
            for name, (dtype, shape, _) in self.inputs.items()
        }


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def _untyped(tensors):
    return [helper.make_empty_tensor_value_info(tensor.name) for tensor in tensors]
