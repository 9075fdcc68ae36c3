"""Damage to a model that leaves it a protobuf message, and damage to a feed."""

from contextlib import suppress

import numpy as np
import onnx
from fuzz.layers import between, relaid
from onnx import helper, numpy_helper
from optimize.growing import chance, pick

INTEGERS = [
    0,
    0,
    1,
    -1,
    -1,
    2,
    -2,
    3,
    4,
    7,
    64,
    513,
    2**16,
    2**31 - 1,
    -(2**31),
    2**32,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -1.0, 0.5, 1e-45, 1e9, 3e38, np.inf, -np.inf, np.nan]
TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.int8, np.uint8, np.uint64, bool]
SCHEMAS = sorted(onnx.defs.get_all_schemas(), key=lambda schema: (schema.domain, schema.name))


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from messages(each)


def _scalar(g, field, old, parts):
    if field.type == field.TYPE_STRING:
        return getattr(pick(g, parts), "name", "") if chance(g) else pick(g, ["", "location", "ai.onnx.ml", "N"])
    if field.type == field.TYPE_BYTES:
        return pick(g, [b"", b"\xff", old[:-1], old * 2, b"SAME_UPPER", b"VALID", g.random.bytes(len(old))])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return pick(g, FLOATS)
    return pick(g, [old + 1, old - 1, between(g, 0, 26), pick(g, INTEGERS), pick(g, INTEGERS)])


def _change_field(g, message, parts, field=None):
    """Any field of ONNX's schema, whether it is set or not."""
    present = [each for each, _ in message.ListFields() if each.name != "name"]
    field = field or pick(g, present if present and chance(g, 0.8) else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if chance(g, 0.1):
        message.ClearField(field.name)
    elif hasattr(value, "ListFields"):
        donors = [part for part in parts if type(part) is type(value)] or [value]
        value.ParseFromString(pick(g, donors).SerializeToString())
    elif not hasattr(value, "append"):
        setattr(message, field.name, _scalar(g, field, value, parts))
    elif not value:
        empty = b"" if field.type == field.TYPE_BYTES else 0
        value.add() if field.message_type else value.append(_scalar(g, field, empty, parts))
    elif chance(g, 0.2):
        value.append(pick(g, value))
    elif field.message_type or chance(g, 0.2):
        del value[between(g, 0, len(value) - 1)]
    else:
        position = between(g, 0, len(value) - 1)
        value[position] = _scalar(g, field, value[position], parts)


def damaged_array(g, array):
    kind = between(g, 0, 7)
    if kind == 0 and array.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            return array.astype(pick(g, TYPES))
    if kind == 1:
        return pick(g, [array[None], array[..., None], array.ravel(), array.T, np.resize(array, ())])
    if kind < 5 and array.ndim:
        shape, axis = list(array.shape), between(g, 0, array.ndim - 1)
        shape[axis] = pick(g, [0, 1, max(shape[axis] - 1, 0), shape[axis] + 1, 2 * shape[axis]])
        return np.resize(array, shape)
    array = array.copy()
    if array.size and array.dtype.kind in "fiu":
        extreme = np.array(pick(g, FLOATS if array.dtype.kind == "f" else INTEGERS))
        with np.errstate(all="ignore"):
            array.flat[between(g, 0, array.size - 1)] = extreme.astype(array.dtype)
    return array


def _change_node(g, node, parts):
    kind, schema = between(g, 0, 5), pick(g, SCHEMAS)
    if kind == 0:
        node.op_type, node.domain = schema.name, schema.domain
        del node.attribute[:]
    elif kind < 3 and node.input:
        names = [name for part in parts if isinstance(part, onnx.NodeProto) for name in part.input]
        node.input[between(g, 0, len(node.input) - 1)] = pick(g, ["", *names])
    else:
        schema = next((each for each in SCHEMAS if each.name == node.op_type), schema)
        name = pick(g, sorted(schema.attributes) or ["axis"])
        numbers = [pick(g, INTEGERS) if chance(g) else 1 for _ in range(pick(g, [1, 2, 2, 4]))]
        values = {"INT": numbers[0], "INTS": numbers, "FLOAT": pick(g, FLOATS), "FLOATS": FLOATS[:2]}
        value = values.get(schema.attributes[name].type.name, "VALID") if schema.attributes else numbers[0]
        kept = [each for each in node.attribute if each.name != name]
        node.ClearField("attribute")
        node.attribute.extend([*kept, helper.make_attribute(name, value)])


def damage_model(g, model, anywhere=0.15):
    """One change: with probability `anywhere` to any field, and otherwise to what an operator is given."""
    parts = list(messages(model))
    operands = [
        part for part in parts if isinstance(part, onnx.NodeProto | onnx.TensorProto | onnx.AttributeProto)
    ]
    # protobuf refuses a number that its field cannot hold, and onnx a tensor that is damaged already.
    with suppress(ValueError, TypeError, KeyError, OverflowError, MemoryError, NotImplementedError):
        if not operands or chance(g, anywhere):
            _change_field(g, pick(g, parts), parts)
        elif isinstance(part := pick(g, operands), onnx.NodeProto):
            _change_node(g, part, parts)
        elif isinstance(part, onnx.TensorProto) and part.data_location != part.EXTERNAL:
            part.CopyFrom(numpy_helper.from_array(damaged_array(g, numpy_helper.to_array(part)), part.name))
        elif values := [field for field, _ in part.ListFields() if field.name not in ("name", "type")]:
            _change_field(g, part, parts, pick(g, values))


def damage_feed(g, model, feed):
    """Change one input. The model mostly declares the new type, so that it gets past the checks to a kernel."""
    name = pick(g, list(feed))
    if not isinstance(feed[name], np.ndarray) or chance(g, 0.05):
        feed[name] = pick(g, [None, "text", [], [[1], [2, 3]], {}, 2**70, 1j, [None], b"\xff"])
        return
    array = feed[name] = relaid(g, np.asarray(damaged_array(g, feed[name])))
    for info in model.graph.input:
        if info.name == name and chance(g, 0.9):
            shape = pick(g, [None, array.shape, [None] * array.ndim])
            info.CopyFrom(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
