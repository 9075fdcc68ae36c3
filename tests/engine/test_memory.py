"""Memory does not grow with the number of calls, shapes or models."""

import gc
import itertools
import os
import tracemalloc
import weakref

import numpy as np
import pytest
from engine.models import FIXTURES, dense, parse, text_feed
from engine.processes import run_python

import kinference as ki
from kinference import kernels
from kinference.cpu import buffers

MIB = 1 << 20


def retained_by(work):
    """The bytes of Python objects and NumPy arrays that `work` allocates and that outlive it."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_the_pool_is_bounded():
    results = [kernels.matmul(np.ones((n, 0)), np.ones((0, MIB))) for n in (16, 20, 24, 28)]
    assert sum(result.nbytes for result in results) > 256 * MIB
    del results
    assert 0 < buffers.pooled_bytes() <= 256 * MIB


def test_a_repeated_call_takes_nothing_new(rng):
    model = ki.load(FIXTURES / "gpt2")
    feed = text_feed(model, rng, np.ones((2, 40)), past=10)
    model.predict(feed)
    assert retained_by(lambda: [len(model.predict(feed)) for _ in range(40)]) < 8000


def test_what_is_kept_for_each_shape_is_bounded():
    text = """masked (float[n] x) => (float[n, n] y) {
        length = Shape (x)
        square = Concat <axis = 0> (length, length)
        ones = ConstantOfShape <value = float[1] {1}> (square)
        lower = Trilu <upper = 0> (ones)
        y = Mul (lower, x)
    }"""
    model = ki.load(parse(text))
    # Keeping the triangle of every size would take 65 MB.
    assert retained_by(lambda: [len(model.predict({"x": np.ones(n)})) for n in range(480, 542)]) < 17 * MIB


def test_what_is_kept_for_each_choice_of_outputs_is_bounded():
    names = [f"y{i}" for i in range(10)]
    body = "\n".join(f"{name} = Add (x, {previous})" for name, previous in zip(names, ["x", *names]))
    model = ki.load(parse(f"sums (float x) => ({', '.join(f'float {name}' for name in names)}) {{ {body} }}"))
    choices = [choice for count in (4, 5, 6) for choice in itertools.combinations(names, count)]
    assert retained_by(lambda: [len(model.predict({"x": 1}, choice)) for choice in choices]) < 200_000


def test_a_model_keeps_neither_feed_nor_result(rng, device):
    proto, feed = dense(rng)
    model = ki.load(proto, device)
    references = [weakref.ref(x) for x in (feed["x"], model.predict(feed)["y"])]
    del feed
    assert [reference() is None for reference in references] == [True, True]


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_a_dropped_model_returns_its_weights_and_files(rng, tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense(rng, width=2048)[0].SerializeToString())
    script = """
        import gc, mmap, os, pathlib, sys
        import kinference as ki

        def in_use_after_a_load():
            ki.load(sys.argv[1]).predict({"x": [[0] * 2048]})
            gc.collect()
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            return pages * mmap.PAGESIZE, len(os.listdir("/proc/self/fd"))

        first, *_, last = (in_use_after_a_load() for _ in range(8))
        print(last[0] - first[0], last[1] - first[1])
    """
    growth, files = map(int, run_python(script, tmp_path).split())
    assert growth < 16 * MIB, "the size of one model"
    assert files == 0
