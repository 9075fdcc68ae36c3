"""Long calls for tensors: they take turns, and end when their client leaves."""

import itertools
import json
import threading

import pytest
from onnx import TensorProto, helper
from serve.conftest import loop_call, loop_model, saved
from serve.servers import answer_on, serving, wait_until

from kinference.serve import tensors

ENDLESS = 2**60
LOOKUP = "/v2/models/lookup/infer", {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [1]}]}


def total(answer):
    return answer.json["outputs"][0]["data"][0]


def looping_threads():
    return sum(thread.name == "looping call" for thread in threading.enumerate())


@pytest.fixture(scope="module")
def looping(models, tmp_path_factory):
    loop = loop_model(tmp_path_factory.mktemp("loop") / "loop.onnx")
    with serving({"loop": loop, "lookup": models["lookup"], "gpt2": models["gpt2"]}, batch_size=3) as running:
        yield running
    assert not looping_threads()


@pytest.mark.parametrize("output", ["total", "same"])
def test_an_endless_loop_holds_up_no_other_and_ends_with_its_client(looping, output):
    with looping.start(*loop_call(ENDLESS, output)):
        wait_until(looping_threads)
        assert looping.call(*LOOKUP).status == 200
        assert looping.call("/v1/completions", {"prompt": "the", "max_tokens": 3}).status == 200
        assert looping.call(*loop_call("many")).status == 400
        calls = {trips: looping.start(*loop_call(trips)) for trips in (0, 10, 20_000, 20_001)}
        for trips, connection in calls.items():
            assert total(answer_on(connection)) == sum(range(trips + 1))
    wait_until(lambda: not looping_threads() and not looping.model("loop").lanes["infer"].busy)


def test_calls_beyond_the_batch_size_wait(looping):
    lane, endless = looping.model("loop").lanes["infer"], [looping.start(*loop_call(ENDLESS)) for _ in range(3)]
    wait_until(lambda: looping_threads() == 3)
    short, steps = looping.start(*loop_call(4)), lane.steps
    wait_until(lambda: lane.steps > steps + 8 and lane._waiting)
    endless.pop().close()
    assert total(answer_on(short)) == 10
    for connection in endless:
        connection.close()
    wait_until(lambda: not looping_threads())


def test_a_lack_of_threads_fails_only_that_call(looping, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert looping.call(*loop_call(4)).status == 503
    assert total(looping.call(*loop_call(4))) == 10


@pytest.mark.parametrize("padding", [0, 1 << 20])
def test_a_call_without_a_loop_ends_after_the_current_operator(tmp_path, padding):
    x, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xz")
    nodes = [helper.make_node("Softmax", ["x"], ["y"]), helper.make_node("Hardmax", ["y"], ["z"])]
    given = b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}'.ljust(padding)
    with serving({"chain": saved(tmp_path / "chain.onnx", nodes, [x], [z])}) as server:
        served, ran, left = server.model("chain"), [], threading.Event()
        steps = served.tensor_model._plan.program((0,)).steps
        steps[:] = [step._replace(run=lambda x: ran.append(x) or (left.wait(20) and x)) for step in steps]
        with server.start("/v2/models/chain/infer", given):
            wait_until(lambda: ran)
        server.wait_for_places("chain", 0)
        left.set()
        wait_until(lambda: served.lanes["infer"].steps)
        assert (len(ran), len(steps)) == (1, 2)


def test_a_client_that_leaves_behind_two_requests_ends_both(looping):
    path, given = loop_call(ENDLESS)
    body = json.dumps(given).encode()
    request = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (
        path.encode(),
        len(body),
        body,
    )
    with looping.connect() as connection:
        connection.sendall(2 * request)
        wait_until(looping_threads)
    wait_until(lambda: not looping_threads() and not looping.model("loop").places)


def test_a_long_json_answer_is_whole_and_ends_with_its_client(looping, monkeypatch):
    ids = [index % 3 for index in range(10_000)]
    call = LOOKUP[0], {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [len(ids)], "data": ids}]}
    assert looping.call(*call).json["outputs"][0]["data"] == [2 * row + end for row in ids for end in (0, 1)]

    begun, ended = threading.Event(), threading.Event()

    def endless(array):
        try:
            begun.set()
            yield from itertools.repeat(b"", 10**8)
        finally:
            ended.set()

    with monkeypatch.context() as patch:
        patch.setattr(tensors, "to_list", endless)
        connection = looping.start(*call)
        assert begun.wait(20)
    with connection:
        assert looping.call(*call).status == 200 and not ended.is_set()
    looping.wait_for_places("lookup", 0)
    wait_until(ended.is_set)
