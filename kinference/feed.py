# cython: binding=False
"""Checking a caller's inputs against the model's signature, and handing results back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kinference.errors import InputError
from kinference.execution.sequences import Prefix
from kinference.graph.signature import ValueInfo

_ARRAY = np.ndarray


def convert(info: ValueInfo, given: Any) -> Any:
    """An input as the graph takes it. Tensors are read-only views, so no operator can change the caller's."""
    if given is None and info.optional:
        return None
    if info.kind == "tensor":
        return _tensor(info, given)
    if info.kind == "sequence" and isinstance(given, list | tuple):
        return [
            _map(info, item) if isinstance(item, Mapping) else _tensor(info, item, whole=False) for item in given
        ]
    if info.kind == "map" and isinstance(given, Mapping):
        return _map(info, given)
    raise InputError(f"input {info.name!r} must be a {info.kind}, not {type(given).__name__}")


def convert_all(
    convert_one: Callable[[ValueInfo, Any], Any], infos: Sequence[ValueInfo], feed: Mapping[str, Any]
) -> list[Any]:
    return [convert_one(info, feed.get(info.name)) for info in infos]


def sizes_at(inputs: Sequence[Any], places: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Each place is an input's position and one of its axes."""
    return tuple([inputs[place[0]].shape[place[1]] for place in places])


def _map(info: ValueInfo, given: Mapping[Any, Any]) -> dict[Any, Any]:
    if info.keys is not None:
        wanted, name = (str, "strings") if info.keys.hasobject else (int | np.integer, info.keys.name)
        for key in given:
            if not isinstance(key, wanted):
                raise InputError(f"input {info.name!r} must have keys of {name}, not {key!r}")
    if info.dtype is None or not all(map(np.isscalar, given.values())):
        return dict(given)
    return dict(zip(given, _converted(info, list(given.values()))))


def _tensor(info: ValueInfo, given: Any, whole: bool = True) -> np.ndarray:
    array = (given if _is_ready(given, info.dtype) else _converted(info, given)).view()
    array.setflags(write=False)
    declared = info.shape
    if declared is not None and whole:
        shape = array.shape
        if len(declared) != len(shape):
            raise _misfit(info, array, f"rank {len(declared)}")
        for axis, wanted in enumerate(declared):
            if type(wanted) is int and wanted != shape[axis]:
                raise _misfit(info, array, f"size {wanted} on axis {axis}")
    return array


def _is_ready(given: Any, wanted: np.dtype | None) -> bool:
    if type(given) is not _ARRAY or wanted is None or not given.flags.aligned:
        return False
    dtype = given.dtype
    return (dtype is wanted or dtype == wanted) and (not dtype.hasobject or _holds_strings(given))


def _holds_strings(array: np.ndarray) -> bool:
    for item in array.ravel().tolist():  # noqa: SIM110 (Cython makes this a plain loop)
        if not isinstance(item, str):
            return False
    return True


def _misfit(info: ValueInfo, array: np.ndarray, wanted: str) -> InputError:
    declared = ", ".join("?" if dim is None else str(dim) for dim in info.shape or ())
    return InputError(f"input {info.name!r} must have {wanted}, as in [{declared}], not shape {list(array.shape)}")


def _converted(info: ValueInfo, given: Any) -> np.ndarray:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {info.name!r} is not a tensor: {error}") from error
    wanted, kind = info.dtype, array.dtype.kind
    if wanted is None:
        return np.require(array, array.dtype.newbyteorder("="), "A")
    if wanted.kind == "O":
        if kind == "U" or (kind in "OT" and _holds_strings(array)) or not array.size:
            return array.astype(object)
    elif array.size == 0 and kind in "biuf":
        return array.astype(wanted)  # an empty list has no type of its own
    elif wanted.kind == "b" or "int" in wanted.name:
        if kind in "biu" or array.dtype == wanted:
            narrow = array.astype(wanted)
            if (changed := narrow.astype(np.int64 if wanted.kind == "V" else wanted) != array).any():
                raise InputError(f"input {info.name!r} is {wanted}, which cannot hold {array[changed].flat[0]}")
            return narrow
    elif kind in "biuf" or "float" in array.dtype.name or kind == wanted.kind == "c":
        with np.errstate(over="ignore"):
            return array.astype(wanted)
    found = array.dtype if kind != "O" or array.ndim else type(given).__name__
    raise InputError(f"input {info.name!r} must be {'strings' if wanted.kind == 'O' else wanted}, not {found}")


def disagreements(infos: Sequence[ValueInfo], inputs: Sequence[Any]) -> list[str]:
    """Where inputs contradict the names of their axes: the likely cause if the model fails on them.

    Exporters reuse names carelessly, so this alone is no reason to refuse a feed.
    """
    first: dict[str, tuple[int, str]] = {}
    found: dict[str, str] = {}
    for info, given in zip(infos, inputs):
        for name, size in zip(info.shape or (), given.shape if isinstance(given, np.ndarray) else ()):
            if isinstance(name, str):
                wanted, source = first.setdefault(name, (size, info.name))
                if size != wanted:
                    found.setdefault(
                        name, f"{name} is {wanted} in input {source!r} but {size} in input {info.name!r}"
                    )
    for name, (size, source) in first.items():
        terms = [term.strip() for term in name.split("+")]  # as in "past_sequence_length + sequence_length"
        if all(term in first for term in terms) and (wanted := sum(first[term][0] for term in terms)) != size:
            found.setdefault(name, f"{name} should be {wanted} but is {size} in input {source!r}")
    return list(found.values())


def hand_over(results: list[Any], copy: Callable[[np.ndarray], np.ndarray]) -> list[Any]:
    """Results that the caller owns: writable, contiguous, and sharing memory with nothing else."""
    owners: set[int] = set()
    return [_own(result, owners, copy) for result in results]


def _own(result: Any, owners: set[int], copy: Callable[[np.ndarray], np.ndarray]) -> Any:
    if type(result) is dict:  # ZipMap makes one for each row
        return result
    if not isinstance(result, _ARRAY):
        return [_own(item, owners, copy) for item in result] if isinstance(result, list | Prefix) else result
    owner = result
    while isinstance(owner.base, _ARRAY):
        owner = owner.base
    # A small view would keep all of a large buffer alive.
    if not result.flags.carray or (owner is not result and owner.nbytes > result.nbytes) or id(owner) in owners:
        return copy(result)
    owners.add(id(owner))
    return result
