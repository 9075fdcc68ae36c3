"""The Open Inference Protocol over REST, with Triton's extension for binary tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

import kinference as ki
from kinference.serve import tensors
from kinference.serve.calls import Call
from kinference.serve.catalog import Served
from kinference.serve.exchange import JSON, Exchange
from kinference.serve.fields import FLAG, LIST, STRING, Fields, Kind, is_list_of, one_of, parsed, whole
from kinference.serve.refusal import Refusal, blaming

_HEADER_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"
_DATATYPE = one_of(*tensors.DATATYPES)
_SHAPE = Kind(
    "a list of up to 32 sizes, none negative",
    lambda x: is_list_of(int, x) and len(x) <= 32 and all(0 <= size < 2**63 for size in x),
)
_JSON_COST = 4  # of writing an element as text, over copying it


class _Request(NamedTuple):
    identifier: str | None
    feed: dict[str, Any]
    outputs: dict[str, bool]  # whether each goes as bytes


async def server_metadata(exchange: Exchange) -> None:
    await exchange.answer({"name": "kinference", "version": ki.__version__, "extensions": ["binary_tensor_data"]})


async def model_ready(exchange: Exchange) -> None:
    await exchange.answer({"name": _named(exchange, None).name, "ready": True})


async def model_metadata(exchange: Exchange) -> None:
    served = _named(exchange, "infer")
    if served.tensor_model is None:
        exchange.enter(served, "infer")
    model = await _opened(exchange, served)
    inputs, outputs = ([tensors.metadata(info) for info in infos] for infos in (model.inputs, model.outputs))
    about = {"name": served.name, "versions": [_VERSION], "platform": "onnx_onnxv1"}
    await exchange.answer({**about, "inputs": inputs, "outputs": outputs})


async def infer(exchange: Exchange) -> None:
    served = _named(exchange, "infer")
    body = await exchange.body(exchange.limits.max_body)
    exchange.enter(served, "infer")
    model = await _opened(exchange, served)
    header_length = _header_length(exchange.headers.get(_HEADER_LENGTH.lower()), len(body))
    # Binary numbers are used where they lie, so only the JSON and strings take time.
    size = len(body) if header_length < len(body) and body.find(b"BYTES", 0, header_length) >= 0 else header_length
    request = await exchange.compute(lambda: _read_request(model, body, header_length), size)

    def predict() -> dict[str, Any]:
        with blaming("inputs"):
            return model.predict(request.feed, request.outputs)

    (results,) = await exchange.run([Call(predict, served.loops)])
    size = sum(_cost(results[name], binary) for name, binary in request.outputs.items())
    tail: list[Any] = []
    header = await exchange.collect(_answer(served.name, request, results, tail), size)
    body, header_length = await exchange.compute(lambda: b"".join(header + tail), size), sum(map(len, header))
    if any(request.outputs.values()):
        await exchange.send(body, "application/octet-stream", headers={_HEADER_LENGTH: str(header_length)})
    else:
        await exchange.send(body, JSON)


def _named(exchange: Exchange, task: Any) -> Served:
    served = exchange.service.catalog.find(exchange.path_parameters["name"], task)
    if exchange.path_parameters.get("version", _VERSION) != _VERSION:
        raise Refusal(f"{served.name!r} has only version {_VERSION}", "version", 404)
    return served


async def _opened(exchange: Exchange, served: Served) -> ki.Model:
    return served.tensor_model or (await exchange.run([Call(served.open_tensor_model)]))[0]


def _header_length(given: str | None, most: int) -> int:
    if given is None:
        return most
    if not (given.isascii() and given.isdecimal() and len(given) < 20 and 0 < int(given) <= most):
        raise Refusal(f"must be the size of the JSON, within the body's {most} bytes", _HEADER_LENGTH)
    return int(given)


def _read_request(model: ki.Model, body: bytes, header_length: int) -> _Request:
    fields = Fields(parsed(body[:header_length]))
    identifier, parameters = fields.get("id", STRING), fields.within("parameters")
    binary = parameters.get("binary_data_output", FLAG, False)
    _finish_parameters(parameters)
    inputs, outputs = fields.require("inputs", LIST), fields.get("outputs", LIST)
    fields.ignore("model_name")
    fields.finish()
    feed = _read_feed(model, inputs, memoryview(body)[header_length:])
    every = dict.fromkeys((info.name for info in model.outputs), binary)
    return _Request(identifier, feed, _read_outputs(outputs, every) if outputs else every)


def _finish_parameters(parameters: Fields) -> None:
    parameters.ignore("content_type")  # KServe's and MLServer's clients note there what the tensor was made from.
    parameters.finish()


def _read_feed(model: ki.Model, inputs: list[Any], rest: memoryview) -> dict[str, Any]:
    infos, feed = {info.name: info for info in model.inputs}, {}
    for index, given in enumerate(inputs):
        fields = Fields(given, f"inputs[{index}]")
        name, datatype = fields.require("name", STRING), fields.require("datatype", _DATATYPE)
        if name in feed:
            raise Refusal(f"{name!r} is given twice", fields.path("name"))
        shape, parameters = fields.require("shape", _SHAPE), fields.within("parameters")
        size = parameters.get("binary_data_size", whole(0, len(rest)))
        _finish_parameters(parameters)
        if size is None:
            array = tensors.from_list(fields.require("data", LIST), datatype, shape, fields.path("data"))
        else:
            array = tensors.from_bytes(rest[:size], datatype, shape, parameters.path("binary_data_size"))
            rest = rest[size:]
        fields.finish()
        feed[name] = tensors.as_input(infos.get(name), array, f"inputs[{index}]")
    if len(rest):
        raise Refusal(f"has {len(rest)} bytes that no input's binary_data_size covers", "body")
    return feed


def _read_outputs(outputs: list[Any], every: dict[str, bool]) -> dict[str, bool]:
    chosen = {}
    for index, given in enumerate(outputs):
        fields = Fields(given, f"outputs[{index}]")
        name, parameters = fields.require("name", one_of(*every)), fields.within("parameters")
        chosen[name] = parameters.get("binary_data", FLAG, every[name])
        _finish_parameters(parameters)
        fields.finish()
    return chosen


def _cost(value: Any, binary: bool) -> int:
    """In bytes of parsing that take as long."""
    if not hasattr(value, "nbytes"):
        return 1024 * len(value or ())
    return value.nbytes // 64 if binary and not value.dtype.hasobject else _JSON_COST * value.size


def _answer(name: str, request: _Request, results: dict[str, Any], tail: list[Any]) -> Iterator[bytes]:
    """The JSON, in pieces. The binary tensors that follow it go into `tail`. An empty optional is left out."""
    identified = {} if request.identifier is None else {"id": request.identifier}
    yield to_json({"model_name": name, "model_version": _VERSION, **identified})[:-1] + b',"outputs":['
    comma = b""
    for output, binary in request.outputs.items():
        if results[output] is None:
            continue
        datatype, array = tensors.as_output(results[output])
        yield comma + to_json({"name": output, "datatype": datatype, "shape": array.shape})[:-1]
        if binary:
            tail.append(tensors.to_bytes(array))
            yield b',"parameters":{"binary_data_size":%d}}' % len(tail[-1])
        else:
            yield b',"data":['
            yield from tensors.to_list(array)
            yield b"]}"
        comma = b","
    yield b"]}"
