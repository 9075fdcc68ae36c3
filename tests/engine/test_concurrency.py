"""One model in several threads and in forked processes."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine.models import FIXTURES, assert_equal, dense, text_feed
from engine.processes import run_python

import kinference as ki


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(function, arguments):
    barrier = threading.Barrier(len(arguments))

    def start(argument):
        barrier.wait()
        return function(argument)

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(start, arguments))


@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("name", ["bert", "gpt2", "gpt2-merged"])
def test_threads_share_a_new_model(rng, device, name):
    alone, shared = ki.load(FIXTURES / name, device), ki.load(FIXTURES / name, device)
    feeds = [text_feed(alone, rng, np.ones((2, tokens))) for tokens in rng.integers(1, 65, 12)]
    for feed in feeds[::4]:  # these break the declared sizes, so threads race to build another plan
        key = "position_ids" if "position_ids" in feed else "token_type_ids"
        feed[key] = feed[key][:1]
    calls = [(feed, [alone.outputs[-1].name] if i % 3 else None) for i, feed in enumerate(feeds)]
    expected = [alone.predict(*call) for call in calls]
    for results in at_once(lambda first: [shared.predict(*call) for call in calls[first:]], [0, 0, 1, 2]):
        for actual, wanted in zip(reversed(results), reversed(expected)):
            assert_equal(actual, wanted)


@pytest.mark.usefixtures("frequent_switches")
def test_threads_each_run_parallel_kernels(rng):
    proto, feed = dense(rng)
    model = ki.load(proto)
    feeds = [{"x": feed["x"] + shift} for shift in range(3)]
    for feed, results in zip(feeds, at_once(lambda feed: [model.predict(feed) for _ in range(10)], feeds)):
        for result in results:
            assert_equal(result, model.predict(feed))


FORKING = """
    import os, signal, sys, threading
    import numpy as np
    import kinference as ki

    model = ki.load(sys.argv[1], threads=2)
    feed = {"x": np.linspace(-1, 1, 96 * 256).reshape(96, 256)}
    expected = model.predict(feed)["y"]

    def is_right(model):
        return np.array_equal(model.predict(feed)["y"], expected)

    def fork(generations):
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        signal.alarm(30)  # a child that hangs must not outlive the test
        right = is_right(model) and is_right(ki.load(sys.argv[1]))
        os._exit(0 if right and (generations == 1 or fork(generations - 1) == 0) else 1)

    print(fork(2), is_right(model))

    def serve():
        while not stop.is_set():
            served.append(is_right(model))
            started.set()

    served, started, stop = [], threading.Event(), threading.Event()
    server = threading.Thread(target=serve)
    server.start()
    started.wait()
    print([fork(1) for _ in range(3)])
    stop.set()
    server.join()
    print(all(served))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_after_and_during_parallel_work(rng, tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense(rng)[0].SerializeToString())
    assert run_python(FORKING, tmp_path).splitlines() == ["0 True", "[0, 0, 0]", "True"]
