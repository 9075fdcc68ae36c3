import copy
import pickle
import shutil

import numpy as np
import pytest
from engine.models import EXPORTS, FIXTURES, assert_close, assert_equal, parse, text_feed
from engine.processes import run_python

import kinference as ki
from kinference.cpu import machine


@pytest.mark.parametrize("name", EXPORTS)
def test_a_pickle_carries_the_weights(rng, tmp_path, name):
    model = ki.load(shutil.copytree(FIXTURES / name, tmp_path / name))
    shutil.rmtree(tmp_path / name)
    feed = text_feed(model, rng, np.ones((2, 9)))
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.inputs, restored.outputs, restored.plan()) == (model.inputs, model.outputs, model.plan())
    assert_equal(restored.predict(feed), model.predict(feed))


def test_copies_of_copies_keep_their_settings(rng, device):
    model = ki.load(FIXTURES / "minilm", device, threads=1)
    feed = text_feed(model, rng, np.ones((1, 4)))
    expected = model.predict(feed)
    for copied in (copy.copy(model), copy.deepcopy(pickle.loads(pickle.dumps(model)))):
        assert (type(copied.engine), copied.threads) == (type(model.engine), 1)
        assert_equal(copied.predict(feed), expected)
    assert_equal(model.predict(feed), expected)


@pytest.mark.parametrize("dtype, declared", [(np.float32, "float"), (np.float16, "float16")])
@pytest.mark.parametrize("transposed", [0, 1])
def test_packed_weights_come_back_exactly(rng, dtype, declared, transposed):
    w = rng.standard_normal((530, 101)).astype(dtype)
    text = f"layer ({declared}[n, 530] x) => ({declared}[n, 101] y) {{ y = Gemm <transB = {transposed}> (x, w) }}"
    restored = pickle.loads(pickle.dumps(ki.load(parse(text, w=w.T if transposed else w))))
    assert_equal(restored.predict({"x": np.eye(530)}), {"y": w})


@pytest.mark.parametrize("instruction_set", machine.supported_instruction_sets())
def test_a_pickle_opens_on_any_instruction_set(rng, tmp_path, instruction_set):
    model = ki.load(FIXTURES / "smollm2")
    feed, path = text_feed(model, rng, np.ones((2, 9)), past=2), tmp_path / "exchange.pickle"
    path.write_bytes(pickle.dumps((model, feed)))
    script = """
        import pathlib, pickle, sys
        path = pathlib.Path(sys.argv[1])
        model, feed = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps((model, model.predict(feed))))
        from kinference.cpu import machine
        print(machine.instruction_set().value)
    """
    assert run_python(script, path, KINFERENCE_ISA=instruction_set) == instruction_set
    returned, results = pickle.loads(path.read_bytes())
    assert_close(results, model.predict(feed))
    assert_equal(returned.predict(feed), model.predict(feed))
