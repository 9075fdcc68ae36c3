"""What the binders of CUDA operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from kinference.execution import Operator
from kinference.graph import Node, Value


class Device(Protocol):
    xp: Any
    precision: str

    def upload(self, *constants: Value, by_columns: bool = False) -> Any:
        """A constant on the device, or several side by side along their last axis. Uploaded once a model."""

    def portable(self, node: Node) -> Operator: ...


# By domain and operator. A binder gets the attributes with their defaults, and returns None to decline. Every
# input that its operator lists arrives on the device, in any layout, unless its definition names it in `host`.
Binders: TypeAlias = dict[tuple[str, str], Callable[[Device, Node, dict[str, Any]], Operator | None]]
