# cython: binding=False
"""The executor's loop. Cython compiles this file, which also runs as it is."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from kinference.errors import ExecutionError, KInferenceError
from kinference.graph import Node

_ARRAY = np.ndarray

# Called before each step and at the end of each program, so in every trip of a loop. It may wait, or end the call
# by raising what is not an `Exception`.
CHECKPOINT: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)


def run_loop(steps: Sequence[Any], slots: list, results: list) -> list:
    """Run an executor's steps on its slots, and return the values in the slots `results`."""
    reads: tuple
    writes: tuple
    frees: tuple
    checkpoint = CHECKPOINT.get()
    for step in steps:
        if checkpoint is not None:
            checkpoint()
        run, reads, writes, frees, node = step[0], step[1], step[2], step[3], step[4]
        try:
            if len(reads) == 1:
                result = run(slots[reads[0]])
            elif len(reads) == 2:
                result = run(slots[reads[0]], slots[reads[1]])
            else:
                result = run(*[slots[slot] for slot in reads])
            if type(result) is _ARRAY and len(writes) == 1:
                slots[writes[0]] = result
            else:
                _store(slots, writes, result)
        except KInferenceError:
            raise
        except Exception as error:
            raise _failure(node, [slots[slot] for slot in reads], error) from error
        for slot in frees:
            slots[slot] = None
    if checkpoint is not None:
        checkpoint()
    return [slots[slot] for slot in results]


def as_outputs(result: Any, count: int) -> list[Any]:
    """An operator's first `count` results, with NumPy's scalars turned back into arrays."""
    results = result if isinstance(result, tuple) else (result,)
    if len(results) < count:
        raise ValueError(f"the node declares {count} outputs but gives {len(results)}")
    return [np.asarray(value) if isinstance(value, np.generic) else value for value in results[:count]]


def _store(slots: list[Any], writes: tuple[int, ...], result: Any) -> None:
    for slot, value in zip(writes, as_outputs(result, len(writes))):
        slots[slot] = value


def _failure(node: Node, inputs: list[Any], error: Exception) -> ExecutionError:
    def describe(value: Any) -> str:
        return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else type(value).__name__

    described = ", ".join(describe(value) for value in inputs if value is not None)
    cause = str(error) or type(error).__name__
    return ExecutionError(f"{node} failed on ({described}): {cause}")
