"""The operators of ai.onnx.ml that look values up in a table, or convert maps. They run on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.execution.registry import TensorType
from kinference.graph import Facts, Value
from kinference.ops.arrays import FLOAT32, INT64, Array, choose
from kinference.ops.lookups import finder
from kinference.ops.prepared import Kernels, Run, Table, check_lengths, given, prepared, table
from kinference.ops.scores import as_rows

STRING = np.dtype(object)
_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
_FEW_COMPARISONS = 2048  # so many take less time than the calls of a search


def _mapper(keys: np.ndarray, values: np.ndarray, default: Any) -> Run:
    check_lengths(keys=keys, values=values)
    find, results = finder(keys), np.append(values, np.array(default, values.dtype).reshape(1))
    return lambda x: results.take(find(x).ravel()).reshape(x.shape)


def _either_way(strings: np.ndarray, numbers: np.ndarray, default_string: str, default_int64: int) -> Run:
    encode, decode = _mapper(strings, numbers, default_int64), _mapper(numbers, strings, default_string)
    return lambda x: encode(x) if x.dtype.hasobject else decode(x)


def _other_type(facts: Facts, x: Value, **attributes: Any) -> TensorType:
    return None if x.dtype is None else INT64 if x.dtype.hasobject else STRING, x.shape


@prepared("CategoryMapper", shape=_other_type, host=(0,))
def category_mapper(
    kernels: Kernels,
    *,
    cats_strings: Table = None,
    cats_int64s: Table = None,
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Run:
    return _either_way(table(cats_strings, STRING), table(cats_int64s, INT64), default_string, default_int64)


@prepared("LabelEncoder", shape=_other_type, host=(0,))
def label_encoder_1(
    kernels: Kernels, *, classes_strings: Table = None, default_string: str = "_Unused", default_int64: int = -1
) -> Run:
    strings = table(classes_strings, STRING)
    return _either_way(strings, np.arange(len(strings), dtype=INT64), default_string, default_int64)


def _listed(prefix: str, tables: dict[str, Table]) -> np.ndarray:
    return given(**{name: each for name, each in tables.items() if name.startswith(prefix)})


@prepared(
    "LabelEncoder",
    since=2,
    shape=lambda facts, x, **attributes: (_listed("values", attributes).dtype, x.shape),
    host=(0,),
    tables=[f"{side}_{kind}" for side in ("keys", "values") for kind in ("strings", "int64s", "floats", "tensor")],
)
def label_encoder(
    kernels: Kernels,
    *,
    default_string: str = "_Unused",
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Table = None,
    **tables: Table,
) -> Run:
    values = _listed("values", tables)
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _mapper(_listed("keys", tables), values, default if default_tensor is None else default_tensor)


def _one_hot_type(facts: Facts, x: Value, *, zeros: int, **categories: Table) -> TensorType:
    return FLOAT32, None if x.shape is None else [*x.shape, len(given(**categories))]


@prepared("OneHotEncoder", shape=_one_hot_type, host=(0,))
def one_hot_encoder(
    kernels: Kernels, *, cats_int64s: Table = None, cats_strings: Table = None, zeros: int = 1
) -> Run:
    categories = given(cats_int64s=cats_int64s, cats_strings=cats_strings)
    find = finder(categories)
    comparable = zeros and categories.dtype == INT64 and len(np.unique(categories)) == len(categories)

    def run(x: np.ndarray) -> Array:
        x = x.astype(INT64) if x.dtype.kind == "f" else x
        if comparable and x.dtype == INT64 and x.size * len(categories) <= _FEW_COMPARISONS:
            return kernels.xp.asarray(x[..., None] == categories, FLOAT32)
        places = find(x).ravel()
        known = np.flatnonzero(places >= 0)
        if not zeros and len(known) < x.size:
            raise ValueError(f"{x.item(places.argmin())!r} is not one of the categories")
        out = np.zeros((x.size, len(categories)), FLOAT32)
        out[known, places[known]] = 1
        return kernels.xp.asarray(out.reshape(*x.shape, len(categories)))

    return run


@prepared("ZipMap", shape=None, host=(0,))
def zip_map(kernels: Kernels, *, classlabels_int64s: Table = None, classlabels_strings: Table = None) -> Run:
    labels = given(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings).tolist()
    zip_rows = kernels.zipping(labels)

    def run(x: np.ndarray) -> list[dict[Any, float]]:
        rows = as_rows(x)
        if rows.shape[1] != len(labels):
            raise ValueError(f"there are {len(labels)} labels")
        return zip_rows(rows)

    return run


def _map_values(x: dict[Any, Any]) -> np.ndarray:
    """Python's floats are taken as float32, like those of an empty map."""
    if not isinstance(x, dict):
        raise ValueError("the input must be a map")
    values = list(x.values())
    kinds = set(map(type, values))
    return np.array(values, STRING if str in kinds else FLOAT32 if float in kinds or not kinds else None)


@prepared("DictVectorizer", shape=lambda facts, x, **vocabulary: (None, [1, len(given(**vocabulary))]))
def dict_vectorizer(kernels: Kernels, *, int64_vocabulary: Table = None, string_vocabulary: Table = None) -> Run:
    vocabulary = given(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    distinct, columns = np.unique(vocabulary, return_inverse=True)
    find = finder(distinct)

    def run(x: dict[Any, Any]) -> np.ndarray:
        values = _map_values(x)
        out = np.full(len(distinct) + 1, "" if values.dtype.hasobject else 0, values.dtype)
        out[find(np.array(list(x), vocabulary.dtype))] = values  # unknown keys land in the spare place
        return out[None, columns]

    return run


def _cast_map_type(facts: Facts, x: Value, *, cast_to: str, map_form: str, max_map: int) -> TensorType:
    return _CASTS[cast_to], [1, max_map if map_form == "SPARSE" else None]


@prepared("CastMap", shape=_cast_map_type)
def cast_map(kernels: Kernels, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Run:
    dtype = choose(_CASTS, cast_to, "cast_to")
    sparse = choose({"DENSE": False, "SPARSE": True}, map_form, "map_form")

    def run(x: dict[int, Any]) -> np.ndarray:
        values, keys = _map_values(x), np.array(list(x), INT64)
        if dtype.hasobject and not values.dtype.hasobject:
            values = np.array([f"{value:f}" for value in values.tolist()], STRING)
        if not sparse:
            return values.astype(dtype)[None, keys.argsort()]
        if not ((keys >= 0) & (keys < max_map)).all():
            raise ValueError(f"the keys must be from 0 to {max_map - 1}")
        out = np.full((1, max_map), "0.f" if dtype.hasobject else 0, dtype)
        out[0, keys] = values.astype(dtype)
        return out

    return run
