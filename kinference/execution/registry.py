"""The one portable definition of each operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinference.errors import ModelError, UnsupportedError
from kinference.execution.attribute_kinds import Kind, kind_of
from kinference.graph import Container, Dim, Node

# What a shape rule returns for one output. None marks an unknown type, rank or size.
TensorType: TypeAlias = tuple[np.dtype | Container | None, Sequence[Dim | None] | None]
ShapeRule: TypeAlias = Callable[..., TensorType | list[TensorType]]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    """An operator from opset `since` on. See `operator` for the fields."""

    function: Callable[..., Any]
    since: int
    shape: ShapeRule | None
    host: tuple[int, ...]
    deterministic: bool
    prepare: Callable[..., Callable[..., Any]] | None = None

    @cached_property
    def _parameters(self) -> tuple[int, float, dict[str, Any], set[str]]:
        """The fewest and most inputs, the attributes' defaults, and all attribute names."""
        spec = inspect.getfullargspec(self.function)
        inputs = len(spec.args) - 1
        most = float("inf") if spec.varargs else inputs
        return inputs - len(spec.defaults or ()), most, spec.kwonlydefaults or {}, set(spec.kwonlyargs)

    @cached_property
    def _kinds(self) -> dict[str, Kind | None]:
        annotations = inspect.getfullargspec(self.function).annotations
        return {name: kind_of(annotation) for name, annotation in annotations.items()}

    def keywords(self, node: Node) -> dict[str, Any]:
        """The node's attributes, with defaults filled in."""
        _, _, defaults, names = self._parameters
        keywords = {**defaults, **node.attributes}
        if "output_count" in names:
            keywords["output_count"] = len(node.outputs)
        return keywords

    def check(self, node: Node) -> None:
        """Refuse a node whose inputs or attributes this definition does not take."""
        fewest, most, _, names = self._parameters
        if len(node.inputs) > most:
            raise UnsupportedError(f"{node} has {len(node.inputs)} inputs, and at most {most} are supported")
        if len(node.inputs) < fewest or None in node.inputs[:fewest]:
            raise ModelError(f"{node} lacks one of its {fewest} required inputs")
        if unknown := node.attributes.keys() - names:
            raise UnsupportedError(f"{node} has the unsupported attribute {min(unknown)!r}")
        if missing := names - self.keywords(node).keys():
            raise ModelError(f"{node} lacks the required attribute {min(missing)!r}")
        for name, value in node.attributes.items():
            if (kind := self._kinds.get(name)) and not kind.admits(value):
                raise ModelError(f"{node} needs {kind.words} for the attribute {name!r}")


_definitions: dict[tuple[str, str], list[Definition]] = {}  # newest first


def operator(
    op: str,
    *,
    since: int = 1,
    domain: str = "",
    shape: ShapeRule | None = None,
    host: tuple[int, ...] = (),
    deterministic: bool = True,
    prepare: Callable[..., Callable[..., Any]] | None = None,
) -> Callable[[Function], Function]:
    """Register `function(xp, *inputs, **attributes)` as an operator, for opset `since` and later.

    `xp` is the array namespace. Inputs are positional, optional ones defaulting to None; attributes are
    keyword-only, with ONNX's defaults. A keyword named `output_count` receives the node's number of
    outputs, and a subgraph arrives as a callable from its inputs to a list of its outputs. The function
    returns one value or a tuple. It may return views of its inputs and must not write to them.

    `shape(facts, *values, **attributes)` gives `(dtype, shape)`, or a list of those for several outputs;
    it may assume that the node succeeds. `host` lists the inputs that must be NumPy arrays on any device.
    `prepare(xp, **attributes)` does once what depends only on attributes, and returns the function of the inputs.
    """

    def register(function: Function) -> Function:
        versions = [known for known in _definitions.get((domain, op), []) if known.since != since]
        versions.append(Definition(function, since, shape, host, deterministic, prepare))
        _definitions[domain, op] = sorted(versions, key=lambda definition: -definition.since)
        return function

    return register


def find_definition(node: Node) -> Definition | None:
    for definition in _definitions.get((node.domain, node.op), ()):
        if definition.since <= node.opset:
            return definition
    return None


def definition_of(node: Node) -> Definition:
    definition = find_definition(node)
    if definition is None:
        raise UnsupportedError(f"unsupported operator {qualified_name(node)}")
    return definition


def qualified_name(node: Node) -> str:
    return f"{node.domain}.{node.op} (opset {node.opset})".lstrip(".")
