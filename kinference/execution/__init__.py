"""Operators, the factory that binds them to nodes, and the executor."""

from kinference.execution.executor import Program
from kinference.execution.factory import Operator, OperatorFactory
from kinference.execution.registry import Definition, find_definition, operator

__all__ = ["Definition", "Operator", "OperatorFactory", "Program", "find_definition", "operator"]
