"""The CUDA engine: choosing a GPU, weights, placement, feeds, memory and profiles."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from engine.models import EXPORTS, FIXTURES, assert_close, assert_equal, dense, parse, text_feed

import kinference as ki
from kinference.cli.commands import commands
from kinference.compat import backend
from kinference.cuda import staging
from kinference.execution import Program

ADD = "g ({0}[n, 2] x) => ({0}[n, 2] y) {{ y = Add (x, x) }}"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kernels(model):
    return {step.op: step.kernel for step in model.plan()}


def check(source, feed):
    model, expected = ki.load(source, "cuda"), ki.load(source, "numpy").predict(feed)
    for _ in range(3):  # plainly, captured and replayed
        assert_equal(model.predict(feed), expected)
    return model


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ki.UnsupportedError, match="needs CuPy"):
        ki.load(FIXTURES / "bert", "cuda")


def test_without_a_driver(stand_in, monkeypatch):
    def fail():
        raise stand_in.cuda.runtime.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(stand_in.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(ki.UnsupportedError, match=r"driver.*cudaErrorInsufficientDriver"):
        ki.CUDAEngine()


def test_bad_devices(gpu):
    with pytest.raises(ki.UnsupportedError, match=r"no GPU cuda:99.*sees cuda:0"):
        ki.load(FIXTURES / "bert", "cuda:99")
    for name in ("cuda:", "cuda:-1", "cuda:one", "cuda:0:0"):
        with pytest.raises(ki.InputError, match="unknown device"):
            ki.load(FIXTURES / "bert", name)
    with pytest.raises(ki.InputError, match="device_number"):
        ki.CUDAEngine(device_number=-1)


def test_a_forked_child_is_refused(stand_in, monkeypatch):
    model, child = ki.load(parse(ADD.format("int64")), "cuda"), os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    with pytest.raises(ki.UnsupportedError, match="forked child"):
        model.predict({"x": [[1, 2]]})


def test_a_second_gpu(stand_in):
    stand_in.stand_in.devices = 2
    model = pickle.loads(pickle.dumps(ki.load(parse(ADD.format("int64")), "cuda:1")))
    with stand_in.cuda.Device(1):
        x = stand_in.ones((3, 2), np.int64)
    assert model.predict({"x": x})["y"].device.id == 1
    assert stand_in.cuda.Device().id == 0
    with pytest.raises(ki.InputError, match="is on cuda:0, and the model on cuda:1"):
        model.predict({"x": stand_in.ones((3, 2), np.int64)})


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_agree_with_the_cpu(gpu, rng, name):
    model, cpu = ki.load(FIXTURES / name, "cuda"), ki.load(FIXTURES / name)
    for _ in range(3):
        feed = text_feed(model, rng, [[1, 1, 1], [1, 1, 0]])
        assert_close(model.predict(feed), cpu.predict(feed))
    assert not model._replays.failures
    assert len(model._replays) == 1


def test_bert_does_not_wait_inside_its_pass(stand_in, rng, monkeypatch):
    model, device, waits = ki.load(FIXTURES / "bert", "cuda"), stand_in.stand_in, []
    run = Program.run

    def watched(program, arguments):
        before = len(device.synchronizations)
        results = run(program, arguments)
        waits.extend(device.synchronizations[before:])
        return results

    monkeypatch.setattr(Program, "run", watched)
    for tokens in (4, 4, 4, 3):
        model.predict(text_feed(model, rng, np.ones((1, tokens))))
    assert waits == []
    assert (device.captures, device.graph_launches) == (1, 2)


def test_weights_are_uploaded_once_and_read_back_for_a_pickle(stand_in, rng):
    table = rng.standard_normal((300, 128), np.float32)
    text = "g (int64[n] i, int64[n] j) => (float[n, 300] y, int64[n] k) {"
    text += " e = Gather (table, i)\n y = MatMul (e, head)\n k = Identity (j) }"
    source = parse(text, table=table, head=np.ascontiguousarray(table.T))
    model, cpu = ki.load(source, "cuda"), ki.load(source)
    for j in ([1, 2], [1, 2, 3]):  # the second breaks the name's promise, and needs another plan
        feed = {"i": [5, 299], "j": j}
        assert_close(model.predict(feed), cpu.predict(feed))
    assert model._other_plans
    assert [shape for shape in stand_in.stand_in.uploads if len(shape) == 2] == [table.shape]
    assert model._file.tensors and not any(tensor.kept or tensor.in_file for tensor in model._file.tensors)
    assert_close(pickle.loads(pickle.dumps(model)).predict(feed), cpu.predict(feed))


def test_pickle_of_merged_weights(gpu, rng):
    model = ki.load(FIXTURES / "bert", "cuda")
    feed = text_feed(model, rng, np.ones((1, 3)))
    assert_equal(pickle.loads(pickle.dumps(model)).predict(feed), model.predict(feed))


def test_strings_run_on_the_host_and_inspect_shows_it(gpu, tmp_path):
    text = """g (int64[n] x) => (string[n] s, int64[n] y) {
        d = Add (x, x)\n s = Cast <to = 8> (d)\n back = Cast <to = 7> (s)\n y = Mul (back, x) }"""
    model = check(parse(text), {"x": np.array([1, -2, 3])})
    assert kernels(model) == {"Add": "portable", "Cast": "host", "Mul": "portable"}
    assert len(model._replays) == 0
    (tmp_path / "model.onnx").write_bytes(parse(text).SerializeToString())
    assert "2 on the host" in CliRunner().invoke(commands, ["inspect", str(tmp_path), "--device", "cuda"]).output
    results = model.predict({"x": gpu.asarray(np.array([4]))})
    assert results["s"].tolist() == ["8"] and isinstance(results["y"], gpu.ndarray)


def test_shapes_of_data_stay_on_the_host(gpu):
    text = """g (int64[n] x) => (int64[?] y) {
        at = NonZero (x)\n shape = Shape (at)\n count = ReduceProd (shape)\n flat = Reshape (at, count)
        y = Add (flat, count) }"""
    model = check(parse(text), {"x": np.array([1, 0, 3, 4])})
    assert kernels(model)["ReduceProd"] == "host" and kernels(model)["Add"] == "portable"
    assert len(model._replays) == 0


@pytest.mark.parametrize("trips", [0, 3])
def test_loop_with_host_operators_inside(gpu, trips):
    text = """g (int64 trips, int64[2] x) => (int64[2] y, string[?, 2] words, int64[?] counts, int64[?, 2] sums) {
        y, words, counts, sums = Loop (trips, , x) <body = b (int64 i, bool go, int64[2] v)
            => (bool on, int64[2] w, string[2] word, int64 count, int64[2] sum) {
            on = Identity (go)\n sum = Add (v, i)\n word = Cast <to = 8> (sum)\n w = Cast <to = 7> (word)
            count = Identity (i) }> }"""
    model = check(parse(text), {"trips": np.array(trips), "x": np.array([1, 2])})
    assert kernels(model)["Cast"] == "host"


def test_if_scan_and_sequences(gpu):
    text = """g (int64[n, 2] x, int64[2] zero) => (int64[2] total, int64[n, 2] rows, int64[?, 2] y) {
        total, rows = Scan <num_scan_inputs = 1, body = b (int64[2] s, int64[2] row) => (int64[2] t, int64[2] u) {
            t = Add (s, row)\n u = Neg (t) }> (zero, x)
        sum = ReduceSum <keepdims = 0> (total)\n positive = Cast <to = 9> (sum)
        picked = If (positive) <then_branch = t () => (int64[2] a) { a = Shape (x) },
                                else_branch = e () => (int64[2] c) { c = Abs (total) }>
        both = SequenceConstruct (picked, total)\n y = ConcatFromSequence <axis = 0, new_axis = 1> (both) }"""
    for x in ([[1, 2], [3, 4], [5, 6]], [[1, -1]]):
        check(parse(text), {"x": np.array(x), "zero": np.zeros(2, np.int64)})


@pytest.mark.parametrize("calls_before", [0, 3])
def test_an_index_out_of_range_names_its_node(gpu, rng, calls_before):
    model = ki.load(parse("g (int64[n] i) => (int64[n] y) { y = Gather (t, i) }", t=np.arange(5)), "cuda")
    for _ in range(calls_before):
        model.predict({"i": [0, 1]})
    with pytest.raises(ki.ExecutionError, match=r"Gather node 'y'.*index 7"):
        model.predict({"i": [0, 7]})
    assert model.predict({"i": [4, -2]})["y"].tolist() == [4, 3]


def test_results_are_on_the_side_of_the_feed_and_belong_to_the_caller(gpu):
    text = "g (int64[n] x) => (int64[n] y, int64[n] same, int64[1] shape) {"
    model = ki.load(parse(text + " y = Neg (x)\n same = Identity (x)\n shape = Shape (x) }"), "cuda")
    for move, kind in ((np.asarray, np.ndarray), (gpu.asarray, gpu.ndarray)):
        feeds = [move(np.array([n, n + 1])) for n in range(4)]
        for n, results in enumerate([model.predict({"x": x}) for x in feeds]):
            assert all(type(result) is kind for result in results.values())
            assert [result.tolist() for result in results.values()] == [[-n, -n - 1], [n, n + 1], [2]]
            results["same"][...] = results["shape"][...] = 9
            assert feeds[n].tolist() == [n, n + 1]


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_dlpack_feeds_on_the_caller_s_stream(gpu):
    model = ki.load(parse(ADD.format("int64")), "cuda")
    for n in range(4):
        with gpu.cuda.Stream(non_blocking=True):
            y = model.predict({"x": Foreign(gpu.full((3, 2), n, np.int64))})["y"]
        assert isinstance(y, gpu.ndarray) and y.tolist() == [[2 * n] * 2] * 3


@pytest.mark.parametrize("declared", ["int8", "int64", "uint32", "double"])
@pytest.mark.parametrize(
    "x",
    [
        np.array([[1, 2]], np.int32),
        np.array([[-1, 2]]),
        np.array([[1, 300]]),
        np.array([[0.5, 2]], np.float32),
        np.ones((1, 2), bool),
        np.zeros((0, 2)),
        np.ones((2, 3), np.int8),
        np.ones(2, np.int8),
    ],
)
def test_device_feeds_are_judged_as_on_the_cpu(gpu, declared, x):
    source = parse(ADD.format(declared))
    model = ki.load(source, "cuda")
    try:
        expected = ki.load(source).predict({"x": x})
    except ki.InputError as error:
        with pytest.raises(ki.InputError) as caught:
            model.predict({"x": gpu.asarray(x)})
        assert str(caught.value) == str(error)
    else:
        assert_equal({"y": model.predict({"x": gpu.asarray(x)})["y"].get()}, expected)


@pytest.mark.parametrize("size", [(1 << 15) + 3, (1 << 19) + 5])
def test_large_feeds_and_results_cross_in_pieces(gpu, rng, monkeypatch, size):
    monkeypatch.setattr(staging, "PIECE_BYTES", 1 << 19)
    text = "g (int64[n, 2] x) => (int64[2, n] y) { d = Add (x, x)\n y = Transpose (d) }"
    model = ki.load(parse(text), "cuda")
    feeds = [rng.integers(0, 1 << 40, (size, 2))[:: -1 if n == 3 else 1] for n in range(4)]
    for x, y in zip(feeds, [model.predict({"x": x})["y"] for x in feeds]):
        assert y.flags.carray and np.array_equal(y, 2 * x.T)


@pytest.mark.parametrize("past", [(2, 0), (2, 1), (3, 0)])
def test_joining_to_an_empty_past(gpu, past):
    source = parse("g (int64[?, ?] past, int64[2, 2] x) => (int64[?, ?] y) { y = Concat <axis = -1> (past, x) }")
    feed = {"past": np.ones(past, np.int64), "x": np.array([[1, 2], [3, 4]])}
    if past[0] == 2:
        check(source, feed)
    else:
        with pytest.raises(ki.KInferenceError):
            ki.load(source, "cuda").predict(feed)


def test_weights_for_tensor_cores_are_read_back_for_a_pickle(gpu, rng):
    model = ki.load(FIXTURES / "bert", "cuda", "int16")
    feed = text_feed(model, rng, np.ones((1, 3)))
    assert_equal(pickle.loads(pickle.dumps(model)).predict(feed), model.predict(feed))


def test_each_branch_that_a_feed_chooses_has_its_own_graph(gpu):
    text = """g (int64 rate, int64[n] x) => (int64[n] y, int64 same) {
        fast = Greater (rate, limit)\n same = Identity (rate)
        y = If (fast) <then_branch = t () => (int64[n] a) { a = Mul (x, rate) },
                       else_branch = e () => (int64[n] b) { b = Neg (x) }> }"""
    model = ki.load(parse(text, limit=np.array(5)), "cuda")
    for n, rate in enumerate([3, 7, 8] * 4):
        given = np.array(rate)
        results = model.predict({"rate": gpu.asarray(given) if n == 10 else given, "x": [n, 1]})
        assert results["y"].tolist() == ([n * rate, rate] if rate > 5 else [-n, -1])
        assert results["same"].item() == rate
        results["same"][...] = given[...] = 0
    assert len(model._replays) == 3 and not model._replays.failures


def test_a_strided_result_leaves_the_caller_s_stream_current(gpu):
    outer, own = gpu.cuda.get_current_stream(), gpu.cuda.Stream(non_blocking=True).use()
    try:
        check(parse("g (int64[2, 3] x) => (int64[3, 2] y) { y = Transpose (x) }"), {"x": np.eye(2, 3, dtype=int)})
        assert gpu.cuda.get_current_stream() == own
    finally:
        outer.use()


@pytest.mark.parametrize("on_device", [False, True])
def test_maps_that_follow_from_settings_belong_to_the_caller(gpu, on_device):
    source = parse("""g (int64[2] x) => (seq(map(int64, float)) y) {
        p = ai.onnx.ml.LabelEncoder <keys_int64s = [1, 2], values_floats = [0.25, 0.75]> (x)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (p) }""")
    source.opset_import.add(domain="ai.onnx.ml", version=3)
    model, x = ki.load(source, "cuda"), np.array([1, 2])
    for _ in range(4):
        (scores,) = model.predict({"x": gpu.asarray(x) if on_device else x})["y"]
        assert scores == {7: 0.25, 8: 0.75}
        scores.clear()


def test_a_setting_stays_one_when_only_some_outputs_are_wanted(gpu):
    text = """g (int64[1] n, int64[k] x) => (int64[k] y, int64[?] z) {
        twice = Add (n, n)\n y = Mul (x, twice)\n z = Tile (x, n) }"""
    model = ki.load(parse(text), "cuda")
    for n in [1, 2] * 3:
        assert model.predict({"n": [n], "x": [1, 3]}, ["y"])["y"].tolist() == [2 * n, 6 * n]
    assert len(model._replays) and not model._replays.failures


def test_a_convolutional_network_is_replayed(gpu, rng):
    text = """g (float[1, 2, 6, 6] x) => (float[1, 3, 1, 1] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b)\n r = Relu (c)\n m = MaxPool <kernel_shape = [2, 2]> (r)
        a = AveragePool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (m)\n y = GlobalAveragePool (a) }"""
    source = parse(text, w=rng.standard_normal((3, 2, 3, 3), np.float32), b=np.float32([1, 0, -1]))
    model, cpu = ki.load(source, "cuda"), ki.load(source)
    for _ in range(3):
        feed = {"x": rng.standard_normal((1, 2, 6, 6), np.float32)}
        assert_close(model.predict(feed), cpu.predict(feed))
    assert len(model._replays) == 1


def test_out_of_memory_leaves_the_model_usable(gpu):
    model = ki.load(parse("g (int64[1] n, int8[1] x) => (int8[?] y) { e = Expand (x, n)\n y = Neg (e) }"), "cuda")
    pool = gpu.get_default_memory_pool()
    pool.set_limit(size=pool.total_bytes() + (1 << 20))
    try:
        with pytest.raises(ki.ExecutionError, match="cuda:0 is out of memory"):
            model.predict({"n": [pool.get_limit() + 1], "x": [1]})
        assert model.predict({"n": [2], "x": [1]})["y"].tolist() == [-1, -1]
    finally:
        pool.set_limit(size=0)


def test_graphs_give_way_when_memory_is_short(stand_in):
    model, device = ki.load(parse(ADD.format("int64")), "cuda"), stand_in.stand_in
    for _ in range(2):
        model.predict({"x": np.ones((4000, 2), np.int64)})
    assert len(model._replays) == 1
    stand_in.get_default_memory_pool().free_all_blocks()
    device.memory_limit = device.held + 1000
    assert (model.predict({"x": np.ones((3000, 2), np.int64)})["y"] == 2).all()


def test_weights_that_do_not_fit(stand_in, rng):
    stand_in.stand_in.memory_limit = 1000
    with pytest.raises(ki.UnsupportedError, match="out of memory for the model's weights"):
        ki.load(dense(rng)[0], "cuda")


def test_threads_share_a_model(gpu):
    model = ki.load(parse(ADD.format("int64")), "cuda")

    def call(n):
        with gpu.cuda.Stream(non_blocking=True):
            return (model.predict({"x": np.full((1 + n % 3, 2), n)})["y"] == 2 * n).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(120)))


def test_a_profile_waits_for_each_step_and_replays_nothing(stand_in):
    model = ki.load(parse("g (int64[n] x) => (int64[n] y) { a = Neg (x)\n y = Mul (a, x) }"), "cuda")
    profile = model.profile({"x": [1, 2]}, runs=5)
    assert {(node.operator, node.calls) for node in profile.nodes} == {("Neg", 1), ("Mul", 1)}
    assert stand_in.stand_in.graph_launches == 0
    assert stand_in.stand_in.synchronizations.count("Stream.synchronize") >= 5 * 3


def test_random_numbers_are_never_captured(gpu):
    text = "g (double[n] x) => (double[n] y) { r = RandomUniformLike (x)\n y = Add (r, x) }"
    model = ki.load(parse(text), "cuda")
    assert len({model.predict({"x": np.zeros(4)})["y"].tobytes() for _ in range(4)}) == 4
    assert len(model._replays) == 0 and not model._replays.failures


@pytest.mark.parametrize("command", [["run"], ["profile", "--runs", "1"], ["bench", "--seconds", "0.01"]])
def test_commands(gpu, tmp_path, command):
    (tmp_path / "model.onnx").write_bytes(parse(ADD.format("int64")).SerializeToString())
    np.save(tmp_path / "x.npy", np.ones((3, 2), np.int64))
    arguments = [*command, str(tmp_path), "-i", str(tmp_path / "x.npy"), "--device"]
    assert CliRunner().invoke(commands, [*arguments, "cuda"]).exit_code == 0
    assert "no GPU cuda:99" in str(CliRunner().invoke(commands, [*arguments, "cuda:99"]).exception)


def test_the_onnx_backend(gpu):
    assert backend.supports_device("CUDA") and not backend.supports_device("CUDA:99")
    assert backend.prepare(parse(ADD.format("int64")), "CUDA:0").run([[[1, 2]]])[0].tolist() == [[2, 4]]
